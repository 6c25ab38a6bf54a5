"""What one client says about a batch of images, and what makes that a valid answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coinfer.core.arrays import Floats, Integers

EVIDENCE_FLOOR = -30.0
"""Evidence is a log-probability in [EVIDENCE_FLOOR, 0], whichever recipe made it."""

_SUM_TOLERANCE = 1e-3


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

    def of_images(self, rows: slice | Integers) -> "Answer":
        return Answer(
            self.probabilities[rows],
            self.confidence[rows],
            None if self.evidence is None else self.evidence[rows],
            None if self.exits is None else self.exits[rows],
        )


def concatenate(answers: Sequence[Answer]) -> Answer:
    """Join one model's answers to consecutive batches."""
    if len(answers) == 1:
        return answers[0]
    evidence = [answer.evidence for answer in answers if answer.evidence is not None]
    exits = [answer.exits for answer in answers if answer.exits is not None]
    return Answer(
        np.concatenate([answer.probabilities for answer in answers]),
        np.concatenate([answer.confidence for answer in answers]),
        np.concatenate(evidence) if evidence else None,
        np.concatenate(exits) if exits else None,
    )


def fault(answer: Answer, images: int, labels: int) -> str | None:
    """One word for what is wrong with an answer, or None. NaN fails every comparison here."""
    probabilities, confidence, evidence = answer.probabilities, answer.confidence, answer.evidence
    if probabilities.shape != (images, labels) or confidence.shape != (images,):
        return "shape"
    if evidence is not None and evidence.shape != (images, labels):
        return "shape"
    if not (probabilities.min() >= 0 and abs(probabilities.sum(1) - 1).max() <= _SUM_TOLERANCE):
        return "probabilities"
    if not (confidence.min() >= 0 and confidence.max() <= 1):
        return "confidence"
    if evidence is not None and not (evidence.min() >= EVIDENCE_FLOOR and evidence.max() <= 0):
        return "evidence"
    return None
