"""What one client says about a batch of images, and what makes that a valid answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats, Integers

EVIDENCE_FLOOR = -30.0
"""Evidence is a log-probability in [EVIDENCE_FLOOR, 0], whichever recipe made it."""

DISTANCE_POWER = 8.0
"""On a scale of distances, a class's odds are its squared distance to minus this power."""
LEAST_DISTANCE = 1e-4

_SUM_TOLERANCE = 1e-3
_LARGEST_SCORE = 1e9
_FEW_VALUES = 32
"""Python compares so many in less time than it takes NumPy to begin."""


@dataclass(frozen=True, slots=True)
class Answer:
    probabilities: Floats
    """[images, labels]; each row sums to 1."""
    confidence: Floats
    """[images], in [0, 1]."""
    evidence: Floats | None = None
    """[images, labels]; not normalised over labels, so all low means "not mine"."""
    exits: Integers | None = None
    """[images]; which exit answered, from 0, for a model that has several."""
    scores: Floats | None = None
    """[images, labels]; of a model that gives summands. The aggregator derives the other fields."""
    familiarity: Floats | None = None
    """[images]; with scores, how like the sites' training images each is."""

    def of_images(self, rows: slice | Integers) -> "Answer":
        optional = (None if array is None else array[rows] for array in _optional(self))
        return Answer(self.probabilities[rows], self.confidence[rows], *optional)


def _optional(answer: Answer) -> tuple[Any, ...]:
    return answer.evidence, answer.exits, answer.scores, answer.familiarity


def concatenate(answers: Sequence[Answer]) -> Answer:
    """Join one model's answers to consecutive batches."""
    if len(answers) == 1:
        return answers[0]
    fields = zip(*map(_optional, answers), strict=True)
    given = ([array for array in arrays if array is not None] for arrays in fields)
    optional: list[Any] = [np.concatenate(arrays) if arrays else None for arrays in given]
    return Answer(
        np.concatenate([answer.probabilities for answer in answers]),
        np.concatenate([answer.confidence for answer in answers]),
        *optional,
    )


def fault(answer: Answer, images: int, labels: int) -> str | None:
    """One word for what is wrong with an answer, or None. NaN fails every comparison here."""
    probabilities, confidence, evidence = answer.probabilities, answer.confidence, answer.evidence
    if probabilities.shape != (images, labels) or confidence.shape != (images,):
        return "shape"
    if any(a is not None and a.shape != (images, labels) for a in (evidence, answer.scores)):
        return "shape"
    sums = probabilities.sum(1)
    if not (_within(probabilities, 0, 2) and _within(sums, 1 - _SUM_TOLERANCE, 1 + _SUM_TOLERANCE)):
        return "probabilities"
    if not _within(confidence, 0, 1):
        return "confidence"
    if evidence is not None and not _within(evidence, EVIDENCE_FLOOR, 0):
        return "evidence"
    if answer.scores is not None and not _within(answer.scores, -_LARGEST_SCORE, _LARGEST_SCORE):
        return "evidence"
    return None


def _within(values: Floats, low: float, high: float) -> bool:
    if values.size <= _FEW_VALUES:
        return all(low <= value <= high for value in values.ravel().tolist())
    return bool(low <= values.min() and values.max() <= high)
