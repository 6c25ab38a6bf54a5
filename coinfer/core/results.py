"""The network's answer about a batch of images, from the rule that makes it to the reply."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from coinfer.core.answers import Answer, concatenate
from coinfer.core.arrays import Floats, Integers, Mask, Tensors, concatenated, rows_of
from coinfer.core.decisions import (
    CLEARED,
    DECISIONS,
    FLAGGED,
    NOTHING_MISSING,
    UNCALIBRATED,
    UNCLEARED,
    UNKNOWN,
    CalibrationState,
    Codes,
    Missing,
    without_cleared,
    without_sure,
)
from coinfer.core.kinds import SINGLE_LABEL, KindName
from coinfer.core.spec import ClientStatus


@dataclass(frozen=True, slots=True)
class Vote:
    client: ClientStatus
    answer: Answer
    """Over the client's own labels."""
    weights: Floats
    """[images]; its share in the result."""


@dataclass(frozen=True)
class Respondents:
    """The clients that answered, each as (name, model id)."""

    clients: tuple[tuple[str, str], ...] = ()
    partly: tuple[tuple[str, str], ...] = ()
    """Those that answered only some batches of a large request."""

    @cached_property
    def cohort_id(self) -> str:
        """A digest that is the same for the same clients and models, at any gateway and time."""
        lines = sorted(f"{name}\t{model_id}\n" for name, model_id in (*self.clients, *self.partly))
        return hashlib.sha256("".join(lines).encode()).hexdigest()[:16]


class Merged(NamedTuple):
    """A result with one row for each case, and the rows of its images that gave that."""

    result: "Result"
    drivers: Integers
    """[cases]"""
    by_finding: Integers | None = None
    """[cases, findings]"""


@dataclass(frozen=True, slots=True)
class Result:
    kind: ClassVar[KindName] = SINGLE_LABEL
    tensor_names: ClassVar[tuple[str, ...]] = (
        *("probabilities", "familiarity", "decisions", "candidates", "flags"),
        *("misfit", "appearance", "receipts"),
    )

    rule: str
    """The rule that was really used, which `auto` never is."""
    labels: Sequence[str]
    probabilities: Floats
    """[images, classes]"""
    familiarity: Floats
    """[images], in [0, 1]; low means that no client knows the image."""
    decisions: Codes | None = None
    """None without a calibration."""
    candidates: Mask | None = None
    """[images, classes], with decisions. They hold the label and the likeliest class."""
    flags: Codes | None = None
    """[images], with a calibration and a normal class."""
    normal: str = ""
    misfit: Floats | None = None
    """[images]; how far the scores are from those of a clear case, if the rule can tell. This and
    the next two are for fitting a calibration, and are sent only if the request asked for none."""
    appearance: Floats | None = None
    """[images, statistics]"""
    receipts: Codes | None = None
    """[images, bytes]; by these an aggregator finds what it has held of each image."""
    votes: Sequence[Vote] = ()
    """Only on request."""
    calibration: CalibrationState = "none"
    missing: Missing = NOTHING_MISSING
    asked: int = 0
    respondents: Respondents = Respondents()

    @property
    def answered(self) -> int:
        return len(self.respondents.clients)

    @property
    def tensors(self) -> Tensors:
        return {name: x for name in self.tensor_names if (x := getattr(self, name)) is not None}

    def of_images(self, rows: slice | Integers) -> Self:
        votes = [Vote(v.client, v.answer.of_images(rows), v.weights[rows]) for v in self.votes]
        return replace(self, votes=votes, **rows_of(self.tensors, rows))  # type: ignore[arg-type]

    def doubted(self) -> Self:
        """Itself with nothing `sure` or cleared, as no current calibration vouches for it."""
        decisions = None if self.decisions is None else without_sure(self.decisions)
        flags = None if self.flags is None else without_cleared(self.flags)
        return replace(self, decisions=decisions, flags=flags)

    def blind_to(self, findings: Sequence[str]) -> Self:
        """Itself where nobody has looked for these."""
        missing = Missing.union([self.missing, Missing(classes=tuple(findings))])
        # A subclass doubts more, but what was decided about the other findings stands.
        return replace(Result.doubted(self), missing=missing)

    def as_part_of_case(self) -> Self:
        """Itself for a case of a size that no calibration is for.

        What misses few images misses no more cases. But the worst of many is often a false alarm.
        """
        if self.decisions is None:
            return self
        is_normal = np.array(self.label_names()) == self.normal
        decisions = np.where(is_normal, self.decisions, without_sure(self.decisions))
        return replace(self, decisions=decisions)

    def merged(self, cases: Sequence[Integers]) -> Merged:
        """From each case's rows, the image least likely normal, or with no such class the surest.

        The parts of a case may be merged first, with the same outcome.
        """
        if self.normal in self.labels:
            urgency = -self.probabilities[:, self.labels.index(self.normal)].astype(float)
            urgency += 0 if self.flags is None else 2 * (self.flags == FLAGGED)
        else:
            urgency = self.probabilities.max(1).astype(float)
            urgency -= 0 if self.decisions is None else 2 * (self.decisions == UNKNOWN)
        drivers = np.array([rows[urgency[rows].argmax()] for rows in cases])
        return Merged(self.of_images(drivers), drivers)

    def laid_out(self, labels: Sequence[str], flags: bool) -> Tensors:
        """Its tensors with a column for each of `labels`, and decisions even if it had none."""
        probabilities = self._widened(self.probabilities, labels, np.float32(0))
        candidates = self._widened(self.candidates, labels, np.False_)
        images = len(probabilities)
        candidates[np.arange(images), probabilities.argmax(1)] = True
        blank: Tensors = {"decisions": np.full(images, UNCALIBRATED, np.uint8)}
        if flags:
            blank["flags"] = np.full(images, UNCLEARED, np.uint8)
        return blank | self.tensors | {"probabilities": probabilities, "candidates": candidates}

    def _widened(self, values: Any, labels: Sequence[str], blank: np.generic) -> Any:
        positions = {label: column for column, label in enumerate(labels)}
        wide = np.full((len(self.familiarity), len(labels)), blank)
        wide[:, [positions[label] for label in self.labels]] = blank if values is None else values
        return wide

    def fields(self, rows: slice = slice(None)) -> dict[str, Sequence[Any]]:
        """Each image's value of the fields that not every prediction has."""
        return {} if (flagged := self.flagged(rows)) is None else {"flagged": flagged}

    def ranked(self, rows: slice = slice(None)) -> Floats:
        """The probabilities, but highest at the label, which for a flagged image is not normal."""
        probabilities = self.probabilities[rows]
        if self.flags is None or self.normal not in self.labels:
            return probabilities
        ranked, flagged = probabilities.copy(), np.flatnonzero(self.flags[rows] == FLAGGED)
        others = ranked[flagged]
        others[:, self.labels.index(self.normal)] = -1
        ranked[flagged, others.argmax(1)] = 2
        return ranked

    def label_names(self, rows: slice = slice(None)) -> list[str]:
        return [self.labels[column] for column in self.ranked(rows).argmax(1).tolist()]

    def label_probabilities(self, rows: slice = slice(None)) -> Floats:
        columns = self.ranked(rows).argmax(1)
        return np.take_along_axis(self.probabilities[rows], columns[:, None], 1)[:, 0]

    def flagged(self, rows: slice = slice(None)) -> list[bool] | None:
        """Whether a person should look at each image, if that is known."""
        return (
            None if self.flags is None else [flag != CLEARED for flag in self.flags[rows].tolist()]
        )

    def decision_names(self, rows: slice = slice(None)) -> list[str]:
        if self.decisions is None:
            return [DECISIONS[UNCALIBRATED]] * len(self.familiarity[rows])
        return [DECISIONS[code] for code in self.decisions[rows].tolist()]

    def candidate_names(self, rows: slice = slice(None)) -> list[list[str]]:
        """Each image's candidates, the label first. Without a calibration, the label alone."""
        if self.candidates is None:
            return [[label] for label in self.label_names(rows)]
        labels, probabilities = self.labels, self.ranked(rows)
        images, columns = self.candidates[rows].nonzero()
        order = (-probabilities[images, columns]).argsort(kind="stable")
        names: list[list[str]] = [[] for _ in probabilities]
        for image, column in zip(images[order].tolist(), columns[order].tolist(), strict=True):
            names[image].append(labels[column])
        return names


def join_results(results: Sequence[Result]) -> Result:
    """One result for consecutive runs of images, between which clients may have come and gone."""
    labels = list(dict.fromkeys(label for result in results for label in result.labels))
    flags = any(result.flags is not None for result in results)
    states = {result.calibration for result in results}
    heard = [set(result.respondents.clients) for result in results]
    always = set.intersection(*heard)
    joined = type(results[0])(
        rule=results[0].rule,
        labels=labels,
        votes=_join_votes(results),
        calibration=states.pop() if len(states) == 1 else "stale",
        normal=max(result.normal for result in results),
        missing=Missing.union([result.missing for result in results]),
        asked=max(result.asked for result in results),
        respondents=Respondents(tuple(sorted(always)), tuple(sorted(set.union(*heard) - always))),
        **concatenated([result.laid_out(labels, flags) for result in results]),
    )
    return joined if joined.calibration == "current" else joined.doubted()


def _join_votes(results: Sequence[Result]) -> list[Vote]:
    """The votes of the models that answered every image."""
    runs: dict[object, list[Vote]] = {}
    for result in results:
        for vote in result.votes:
            runs.setdefault((vote.client.name, vote.client.model), []).append(vote)
    return [
        Vote(
            votes[0].client,
            concatenate([vote.answer for vote in votes]),
            np.concatenate([vote.weights for vote in votes]),
        )
        for votes in runs.values()
        if len(votes) == len(results)
    ]
