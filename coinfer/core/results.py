"""The network's answer about a batch of images, from the rule that makes it to the reply."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coinfer.core.answers import Answer, concatenate
from coinfer.core.arrays import Floats, Mask, Tensors, concatenated, rows_of
from coinfer.core.decisions import (
    CLEARED,
    DECISIONS,
    FLAGGED,
    NOTHING_MISSING,
    UNCALIBRATED,
    UNCLEARED,
    CalibrationState,
    Codes,
    Missing,
    without_cleared,
    without_sure,
)
from coinfer.core.spec import ClientStatus

_TENSORS = (
    *("probabilities", "familiarity", "decisions", "candidates", "flags"),
    *("misfit", "appearance", "receipts"),
)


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


@dataclass(frozen=True, slots=True)
class Result:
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
        return {name: array for name in _TENSORS if (array := getattr(self, name)) is not None}

    def of_images(self, rows: slice) -> "Result":
        """A part of a result that has no votes."""
        return replace(self, **rows_of(self.tensors, rows))  # type: ignore[arg-type]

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

    def label_probabilities(self) -> Floats:
        return np.take_along_axis(self.probabilities, self.ranked().argmax(1)[:, None], 1)[:, 0]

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
    normal = max((result.normal for result in results if result.flags is not None), default=None)
    tensors = concatenated([_laid_out(result, labels, normal is not None) for result in results])
    states = {result.calibration for result in results}
    state = states.pop() if len(states) == 1 else "stale"
    if state != "current":
        tensors["decisions"] = without_sure(tensors["decisions"])
        if normal is not None:
            tensors["flags"] = without_cleared(tensors["flags"])
    heard = [set(result.respondents.clients) for result in results]
    always = set.intersection(*heard)
    return Result(
        rule=results[0].rule,
        labels=labels,
        votes=_join_votes(results),
        calibration=state,
        normal=normal or "",
        missing=Missing.union([result.missing for result in results]),
        asked=max(result.asked for result in results),
        respondents=Respondents(tuple(sorted(always)), tuple(sorted(set.union(*heard) - always))),
        **tensors,
    )


def _laid_out(result: Result, labels: Sequence[str], flags: bool) -> Tensors:
    """Its tensors with a column for each of `labels`, and with decisions even if it had none."""
    positions = {label: column for column, label in enumerate(labels)}
    columns, images = [positions[label] for label in result.labels], len(result.familiarity)
    probabilities = np.zeros((images, len(labels)), np.float32)
    probabilities[:, columns] = result.probabilities
    candidates = np.zeros(probabilities.shape, bool)
    candidates[:, columns] = False if result.candidates is None else result.candidates
    candidates[np.arange(images), probabilities.argmax(1)] = True
    wide: Tensors = {"probabilities": probabilities, "candidates": candidates}
    blank: Tensors = {"decisions": np.full(images, UNCALIBRATED, np.uint8)}
    if flags:
        blank["flags"] = np.full(images, UNCLEARED, np.uint8)
    return blank | result.tensors | wide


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
