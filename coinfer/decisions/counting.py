"""A site's half of a validation: from its held-out images to tables of counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.decisions import CLEARED, SURE, UNCALIBRATED
from coinfer.core.results import Result
from coinfer.decisions.counts import COARSE, TABLES, Counts, deviation_of
from coinfer.decisions.decider import Decider
from coinfer.decisions.orders import CountOrder, Step, Subject
from coinfer.privacy.noise import add_noise, group_weights

_Entries = tuple[str, Any, tuple[Any, ...]]
"""A table, each image's weight in it, and each one's place along its axes."""


@dataclass(frozen=True)
class Judged:
    """What one model says about the held-out images."""

    result: Result
    targets: Integers
    """[images]; positions in the result's labels."""
    normal: int
    """The position of the normal class, or -1."""

    @classmethod
    def by(cls, subject: Subject, features: Floats, targets: Integers, folds: Integers) -> "Judged":
        """`targets` are positions in the labels of the site's own model.

        No image is judged by cuts that its own fold has set.
        """
        answers = subject.answers
        result = answers.result(features)
        for fold, calibration in enumerate(subject.folds):
            rows = folds == fold
            own = Decider(calibration, answers.head.cohort, answers.normal)
            for name, values in own(answers.head.result(features[rows])).tensors.items():
                result.tensors[name][rows] = values
        normal = answers.head.cohort.label_space.positions([answers.normal])[0]
        return cls(result, np.array(subject.columns)[targets], int(normal))

    def alone(self, subject: Subject, probabilities: Floats) -> "Judged":
        """The same images, by `probabilities: [images, labels]` of the site's own model."""
        spread = np.eye(len(self.result.labels) + 1)[list(subject.columns), :-1]
        own = Result("", self.result.labels, probabilities @ spread, self.result.familiarity)
        return Judged(own, self.targets, self.normal)

    @property
    def labels(self) -> Integers:
        labels: Integers = self.result.probabilities.argmax(1)
        return labels

    @property
    def is_right(self) -> Mask:
        is_right: Mask = self.labels == self.targets
        return is_right

    @property
    def is_abnormal(self) -> Mask:
        is_abnormal: Mask = (self.targets != self.normal) & (self.normal >= 0)
        return is_abnormal

    @property
    def of_truth(self) -> Floats:
        return self.result.probabilities[np.arange(len(self.targets)), self.targets]

    @property
    def abnormality(self) -> Floats:
        return 1 - self.result.probabilities[:, self.normal]

    @property
    def is_flagged(self) -> Mask:
        """With no calibration, an image is flagged by its label."""
        flags = self.result.flags
        flagged: Mask = self.labels != self.normal if flags is None else flags != CLEARED
        return flagged

    @property
    def decisions(self) -> Any:
        return UNCALIBRATED if self.result.decisions is None else self.result.decisions


def count(
    order: CountOrder,
    features: Floats,
    judged: tuple[Judged, Judged],
    groups: Integers,
    folds: Integers,
    sigma: float = 0.0,
) -> Counts:
    """`judged` is by the snapshot and by its rival. With `sigma`, a group weighs 1."""
    tables, classes = TABLES[order.step], len(order.subject.answers.head.labels)
    weights = group_weights(groups if sigma else None, len(groups))
    arrays: dict[str, Floats] = {
        name: np.zeros(t.whole_shape(classes, bool(sigma))) for name, t in tables.items()
    }
    for name, weight, places in _entries(order.step, order.subject, features, *judged):
        if (grid := tables[name].grid) is not None:
            bins = np.searchsorted(grid[1:], places[-1], "right") // (COARSE if sigma else 1)
            places = *places[:-1], bins
        places = folds % len(arrays[name]), *places
        is_counted = np.isin(folds % 2, tables[name].halves) if sigma else True
        index = tuple(np.broadcast_to(place, len(groups)).astype(int) for place in places)
        np.add.at(arrays[name], index, weights * weight * is_counted)
    if sigma:
        arrays = {n: add_noise(x, deviation_of(tables[n], sigma)) for n, x in arrays.items()}
    clustering = 1 if sigma else np.bincount(groups)[groups].mean()
    flat = {name: array.ravel().tolist() for name, array in arrays.items()}
    return Counts(tables=flat, sigma=sigma, clustering=clustering)


def _entries(
    step: Step, subject: Subject, features: Floats, own: Judged, rival: Judged
) -> Iterator[_Entries]:
    if step == "cuts":
        yield "truths", 1, (own.targets, own.of_truth)
        yield "abnormal", own.is_abnormal, (own.abnormality,)
        yield "distances", 1, (subject.answers.head.subspace.distances(features),)
    elif step == "bars":
        is_sure = own.decisions == SURE
        yield "sure", is_sure, (own.labels, own.is_right, own.result.probabilities.max(1))
        yield "misfits", is_sure & own.is_right, (subject.answers.head.result(features).misfit,)
    else:
        yield "right", 1, (own.is_right, rival.is_right)
        yield "classes", 1, (own.targets, own.is_right)
        yield "flags", 1, (own.is_abnormal, own.is_flagged, rival.is_flagged)
        for row, each in enumerate([own, rival]):
            yield "decisions", 1, (row, each.decisions, each.is_right)
            yield from _scores(row, each)


def _scores(row: int, judged: Judged) -> Iterator[_Entries]:
    """With no normal class, an image is a positive of its own class and a negative of the rest."""
    if judged.normal >= 0:
        yield "scores", 1, (row, judged.is_abnormal, judged.abnormality)
        return
    yield "scores", 1, (row, 1, judged.of_truth)
    others = max(len(judged.result.labels) - 1, 1)
    for column, probabilities in enumerate(judged.result.probabilities.T):
        yield "scores", (judged.targets != column) / others, (row, 0, probabilities)
