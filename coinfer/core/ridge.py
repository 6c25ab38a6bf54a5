"""What a site and the aggregator both know of ridge regression on features of length 1."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from coinfer.core.answers import EVIDENCE_FLOOR, Answer
from coinfer.core.arrays import Floats, Mask
from coinfer.core.spec import Scale

PENALTY = 0.05
"""λ, which is added to the diagonal of the moment."""
SHARPNESS = 10.0
"""softmax(SHARPNESS · scores) is close to calibrated."""
SCALE = Scale("ridge", 1000.0)
MOMENT_SHARE, SUMS_SHARE, COUNTS_SHARE = 0.6, 0.38, 0.02
"""Of a noisy release's 1/σ²."""
_BALANCE = 0.3
_HALF_BALANCED_EDGE = 0.5


def noise_edge(noise: float, width: int) -> float:
    """The largest eigenvalue of pure noise, with that deviation on each entry of a moment."""
    return 2 * noise * math.sqrt(width)


def penalty_for(edge: float) -> float:
    return PENALTY + edge / 4


@dataclass(frozen=True)
class Inverse:
    precision: Floats
    """(moment + λI)⁻¹, float64 [width, width]."""
    penalty: float
    trace: float
    """Of the moment, without the directions that its noise hides."""


def invert(moment: Floats, edge: float = 0.0) -> Inverse:
    """`moment: [width, width]` may hold noise with eigenvalues up to `edge`."""
    moment, penalty, identity = moment.astype(np.float64), penalty_for(edge), np.eye(len(moment))
    if not edge:
        with contextlib.suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(moment + penalty / 2 * identity)
            return Inverse(np.linalg.inv(moment + penalty * identity), penalty, moment.trace())
    values, vectors = np.linalg.eigh(moment)
    # Noise pushes an eigenvalue t above edge / 2 out to t + edge² / 4t, and hides any smaller one.
    values = np.where(values > edge, (values + np.sqrt((values**2 - edge**2).clip(0))) / 2, 0)
    return Inverse((vectors / (values + penalty)) @ vectors.T, penalty, values.sum())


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
