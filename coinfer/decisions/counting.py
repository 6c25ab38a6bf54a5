"""A site's half of a validation: from its held-out images to tables of counts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.cases import band_of, members_of, rounded, span_of
from coinfer.core.decisions import UNCALIBRATED
from coinfer.core.results import Result
from coinfer.decisions.cases import decider_of
from coinfer.decisions.counts import (
    BOTH,
    COARSE,
    DISTANCES,
    EVEN,
    LEAST_COUNT,
    ODD,
    PROBABILITIES,
    Counts,
    Table,
    deviation_of,
    sent,
)
from coinfer.decisions.kinds import KINDS
from coinfer.decisions.orders import Step, Subject
from coinfer.privacy.noise import add_noise, group_weights

Entries = tuple[str, Any, tuple[Any, ...]]
"""A table, each image's weight in it, and each one's place along its axes."""

UNKNOWNS = {"distances": Table((), DISTANCES, EVEN, 0.08)}
REPORT = {
    # The snapshot is right, and the rival is.
    "right": Table((2, 2), None, BOTH, 0.1),
    # The snapshot or the rival, and the image is a positive.
    "scores": Table((2, 2), PROBABILITIES, ODD, 0.28, entries=4),
    # The image is abnormal, the snapshot flags it, and the rival does.
    "flags": Table((2, 2, 2), None, ODD, 0.33),
    # The snapshot or the rival, its decision, and it is right.
    "decisions": Table((2, 4, 2), None, ODD, 0.22, entries=2),
}
"""Every kind of task counts these, and may give them other shares."""


@dataclass(frozen=True)
class Judged(ABC):
    """What one model says about the held-out images or cases, and how its kind counts that."""

    result: Result
    uncalibrated: Result
    distances: Floats
    truths: Sequence[str]
    labelled: int
    """How many of the labels the site has."""

    @classmethod
    def by(
        cls,
        subject: Subject,
        features: Floats,
        truths: Sequence[str],
        folds: Integers,
        sizes: Integers,
    ) -> Self:
        """No image is judged by cuts that its own fold has set. `sizes` are of each one's case."""
        answers = subject.answers
        result = raw = answers.uncalibrated(features)
        if answers.decider:
            result = answers.decider(raw)
            deciders = [decider_of(c, answers.head.cohort, answers.normal) for c in subject.folds]
            for (fold, size), rows in members_of(zip(folds, sizes.tolist(), strict=True)).items():
                own = deciders[fold] if deciders else answers.decider
                for name, values in own.in_case(raw.of_images(rows), size).tensors.items():
                    result.tensors[name][rows] = values
        return cls(result, raw, answers.head.subspace.distances(features), truths, subject.labelled)

    def alone(self, subject: Subject, probabilities: Floats) -> Self:
        """The same images, by `probabilities: [images, labels]` of the site's own model."""
        spread = np.eye(len(self.result.labels) + 1)[list(subject.columns), :-1]
        own = replace(self.uncalibrated, probabilities=probabilities @ spread)
        return replace(self, result=own, uncalibrated=own)

    def merged(self, cases: Sequence[Integers]) -> Self:
        """With a row for each case, from the rows of its images."""
        (result, drivers, _), truth_of = (
            self.result.merged(cases),
            KINDS[self.result.kind].case_truth,
        )
        truths = [
            truth_of([self.truths[row] for row in rows], self.truths[driver], result.normal)
            for rows, driver in zip(cases, drivers, strict=True)
        ]
        distances = np.array([self.distances[rows].max() for rows in cases])
        raw = self.uncalibrated.merged(cases).result
        return type(self)(result, raw, distances, truths, self.labelled)

    @staticmethod
    @abstractmethod
    def tables(step: Step, labelled: int) -> dict[str, Table]:
        """For a site that has so many of the labels. The first table counts each image once."""

    @staticmethod
    @abstractmethod
    def truths_in(targets: Integers, names: Sequence[str]) -> list[str]:
        """Empty where none is known. `targets` are as a strategy's head is fitted on them.

        `names` are the pooled head's for the data's labels, or empty.
        """

    @abstractmethod
    def entries(self, step: Step, rival: Self) -> Iterator[Entries]: ...

    @property
    @abstractmethod
    def is_right(self) -> Mask: ...

    @property
    @abstractmethod
    def is_flagged(self) -> Mask: ...

    def _reported(self, rival: Self, is_abnormal: Mask, is_known: Any = True) -> Iterator[Entries]:
        """Those of `REPORT`, but for its scores."""
        yield "right", 1, (self.is_right, rival.is_right)
        yield "flags", is_known, (is_abnormal, self.is_flagged, rival.is_flagged)
        for row, each in enumerate([self, rival]):
            decisions = UNCALIBRATED if each.result.decisions is None else each.result.decisions
            yield "decisions", 1, (row, decisions, each.is_right)


class Seen(NamedTuple):
    """The held-out images, as one snapshot has them."""

    subject: Subject
    features: Floats
    truths: Sequence[str]


class HeldOut(NamedTuple):
    kind: type[Judged]
    own: Seen
    rival: Seen | Floats
    """Another snapshot, or the probabilities of the site's own model."""
    groups: Integers
    folds: Integers
    cases: Sequence[object] = ()
    """Equal for the images that get one answer."""

    def counts(self, step: Step, sigma: float = 0.0) -> Counts:
        """With `sigma`, a group weighs 1."""
        judged = self._judged(self.folds, np.ones_like(self.folds))
        counts = self._tabulated(step, judged, self.groups, self.folds, sigma)
        if sigma or step == "comparison":
            return counts
        return counts.model_copy(update={"cases": dict(self._by_band(step))})

    def _by_band(self, step: Step) -> Iterator[tuple[int, Counts]]:
        members = [own for own in members_of(self.cases).values() if len(own) > 1]
        folds, sizes = self.folds.copy(), np.ones_like(self.folds)
        for own in members:
            folds[own], sizes[own] = folds[own[0]], rounded(len(own))
        images = self._judged(folds, sizes) if members else []
        for band, rows in members_of(band_of(len(own)) for own in members).items():
            if len(cases := [members[row] for row in rows]) >= LEAST_COUNT:
                firsts, judged = [own[0] for own in cases], [each.merged(cases) for each in images]
                counts = self._tabulated(step, judged, self.groups[firsts], folds[firsts], 0)
                yield band, counts.model_copy(update={"sizes": span_of(sizes[firsts].tolist())})

    def _judged(self, folds: Integers, sizes: Integers) -> list[Judged]:
        own = self.kind.by(*self.own, folds, sizes)
        if isinstance(self.rival, Seen):
            return [own, self.kind.by(*self.rival, folds, sizes)]
        return [own, own.alone(self.own.subject, self.rival)]

    def _tabulated(
        self, step: Step, judged: list[Judged], groups: Integers, folds: Integers, sigma: float
    ) -> Counts:
        own, rival = judged
        tables = sent(self.kind.tables(step, own.labelled), bool(sigma))
        weights = group_weights(groups if sigma else None, len(groups))
        arrays: dict[str, Floats] = {
            name: np.zeros(table.whole_shape(len(own.result.labels), bool(sigma)))
            for name, table in tables.items()
        }
        for name, weight, places in own.entries(step, rival):
            if not (table := tables.get(name)):
                continue
            if table.grid is not None:
                bins = np.searchsorted(table.grid[1:], places[-1], "right")
                places = *places[:-1], bins // (COARSE if sigma else 1)
            places = folds % len(arrays[name]), *places
            if table.by_group:
                weight = weight / np.bincount(groups, weight).clip(1)[groups]
            else:
                weight = weight * weights
            is_counted = np.isin(folds % 2, table.halves) if sigma else True
            index = tuple(np.broadcast_to(place, len(groups)).astype(int) for place in places)
            np.add.at(arrays[name], index, weight * is_counted)
        if sigma:
            arrays = {n: add_noise(x, deviation_of(tables[n], sigma)) for n, x in arrays.items()}
        clustering = 1 if sigma else np.bincount(groups)[groups].mean()
        flat = {name: array.ravel().tolist() for name, array in arrays.items()}
        return Counts(tables=flat, sigma=sigma, clustering=clustering)
