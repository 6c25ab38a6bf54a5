"""What a site and the aggregator both know of ridge regression on features of length 1."""

import numpy as np

from coinfer.core.answers import EVIDENCE_FLOOR, Answer
from coinfer.core.arrays import Floats, Mask
from coinfer.core.spec import Scale

PENALTY = 0.05
"""λ, which is added to the diagonal of the moment."""
SHARPNESS = 10.0
"""softmax(SHARPNESS · scores) is close to calibrated."""
SCALE = Scale("ridge", 1000.0)


def evidence_of(scores: Floats) -> Floats:
    """A score is near 1 for an image of the class, and near 0 for any other."""
    return (SHARPNESS * (scores - 1)).clip(EVIDENCE_FLOOR, 0)


def answer_of(scores: Floats, held: Mask) -> Answer:
    """From `scores: [images, labels]`, of which only `held: [labels]` mean anything."""
    scores = np.where(held, scores, -np.inf).astype(np.float32)
    odds = np.exp(SHARPNESS * (scores - scores.max(1, keepdims=True)))
    evidence = evidence_of(scores)
    return Answer(odds / odds.sum(1, keepdims=True), np.exp(evidence.max(1)), evidence)
