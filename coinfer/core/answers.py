"""What one client says about a batch of images, and what makes that a valid answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan

from coinfer.core.arrays import Floats, Integers, Tensors, concatenated, rows_of

EVIDENCE_FLOOR = -30.0
"""Evidence is a log-probability in [EVIDENCE_FLOOR, 0], whichever recipe made it."""

DISTANCE_POWER = 8.0
"""On a scale of distances, a class's odds are its squared distance to minus this power."""
LEAST_DISTANCE = 1e-4

_SUM_TOLERANCE = 1e-3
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
    """[images, labels]; a partial score scaled up to the whole, from which the rest follows."""
    familiarity: Floats | None = None
    """[images]; with scores, how like the sites' training images each is."""

    @property
    def tensors(self) -> Tensors:
        """`Answer(**tensors)` is this answer again."""
        return {
            name: array for name in self.__slots__ if (array := getattr(self, name)) is not None
        }

    def of_images(self, rows: slice | Integers) -> "Answer":
        return Answer(**rows_of(self.tensors, rows))


def concatenate(answers: Sequence[Answer]) -> Answer:
    """Join one model's answers to consecutive batches."""
    return answers[0] if len(answers) == 1 else Answer(**concatenated([a.tensors for a in answers]))


def fault(answer: Answer, images: int, labels: int) -> str | None:
    """One word for what is wrong with an answer, or None."""
    probabilities, confidence, evidence = answer.probabilities, answer.confidence, answer.evidence
    if probabilities.shape != (images, labels) or confidence.shape != (images,):
        return "shape"
    if evidence is not None and evidence.shape != (images, labels):
        return "shape"
    if answer.exits is not None and answer.exits.shape != (images,):
        return "shape"
    if not within(probabilities, 0, 2):
        return "probabilities"
    few = probabilities.size <= _FEW_VALUES
    sums = list(map(sum, probabilities.tolist())) if few else probabilities.sum(1).tolist()
    if min(sums) < 1 - _SUM_TOLERANCE or max(sums) > 1 + _SUM_TOLERANCE:
        return "probabilities"
    if not within(confidence, 0, 1):
        return "confidence"
    if evidence is not None and not within(evidence, EVIDENCE_FLOOR, 0):
        return "evidence"
    return None


def within(values: Floats, low: float, high: float) -> bool:
    if values.size <= _FEW_VALUES:
        few = values.ravel().tolist()
        return (
            low <= min(few, default=low) and max(few, default=low) <= high and not isnan(sum(few))
        )
    return bool(low <= values.min() and values.max() <= high)
