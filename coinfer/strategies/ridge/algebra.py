"""What a site and the aggregator both know of ridge regression on features of length 1."""

import contextlib
import math

import numpy as np

from coinfer.core.answers import EVIDENCE_FLOOR, Answer
from coinfer.core.arrays import Floats, Mask
from coinfer.core.spec import Scale

PENALTY = 0.05
"""λ, which is added to the diagonal of the Gram matrix."""
SHARPNESS = 10.0
"""softmax(SHARPNESS · scores) is close to calibrated."""
SCALE = Scale("ridge", 1000.0)
GRAM_SHARE, SUMS_SHARE, COUNTS_SHARE = 0.6, 0.38, 0.02
"""Of a noisy release's 1/σ²."""
COUNT_NOISE = math.sqrt(2 * GRAM_SHARE / COUNTS_SHARE)
"""The noise on a count, over that on an entry of the Gram matrix."""
_SMOOTHING = 3.0
_BALANCE = 0.3
_HALF_BALANCED_EDGE = 0.5


def noise_edge(noise: float, width: int) -> float:
    """The largest eigenvalue of pure noise, with that deviation on each entry of a Gram matrix."""
    return 2 * noise * math.sqrt(width)


def penalty_for(edge: float) -> float:
    return PENALTY + edge / 6


def invert(gram: Floats, edge: float = 0.0) -> Floats:
    """(gram + λI)⁻¹, float64. `gram: [width, width]` may hold noise up to that `edge`."""
    gram, penalty, identity = gram.astype(np.float64), penalty_for(edge), np.eye(len(gram))
    if not edge:
        with contextlib.suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(gram + penalty / 2 * identity)
            return np.linalg.inv(gram + penalty * identity)
    values, vectors = np.linalg.eigh(gram)
    if edge:
        # Noise makes eigenvalues repel each other. This takes that push back, as the rotationally
        # invariant estimator of Bun, Allez, Bouchaud and Potters does.
        gaps, smoothing = values[:, None] - values, _SMOOTHING * edge / math.sqrt(len(values))
        values = values - edge**2 / 2 * (gaps / (gaps**2 + smoothing**2)).mean(1)
    precision: Floats = (vectors / (values.clip(0) + penalty)) @ vectors.T
    return precision


def balance(counts: Floats, edge: float) -> Floats:
    """A factor for each class's score, from `counts: [classes]`; 1 where there is no noise.

    Noise needs a large λ, under which a class's score grows with its number of images.
    """
    counts = counts.clip(1)
    usual = counts @ counts / counts.sum()
    factors: Floats = (usual / counts) ** (_BALANCE * edge / (edge + _HALF_BALANCED_EDGE))
    return factors


def evidence_of(scores: Floats) -> Floats:
    """A score is near 1 for an image of the class, and near 0 for any other."""
    return (SHARPNESS * (scores - 1)).clip(EVIDENCE_FLOOR, 0)


def answer_of(scores: Floats, held: Mask) -> Answer:
    """From `scores: [images, labels]`, of which only `held: [labels]` mean anything."""
    scores = np.where(held, scores, -np.inf).astype(np.float32)
    odds = np.exp(SHARPNESS * (scores - scores.max(1, keepdims=True)))
    evidence = evidence_of(scores)
    return Answer(odds / odds.sum(1, keepdims=True), np.exp(evidence.max(1)), evidence)
