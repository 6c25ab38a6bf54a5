"""What a site and the aggregator both know of ridge regression on features of length 1."""

import contextlib
import math

import numpy as np

from coinfer.core.answers import EVIDENCE_FLOOR, Answer
from coinfer.core.arrays import Floats, Mask
from coinfer.core.spec import Scale

REVISION = 1
"""Heads of revision 0 have a fixed λ, and fold nothing."""
PENALTY = 0.05
"""λ, which is added to the diagonal of the Gram matrix, where it cannot follow the data."""
_PENALTY_FOR_VARIANCE, _LEAST_PENALTY = 0.5, 0.02
SHARPNESS = 10.0
"""softmax(SHARPNESS · scores) is close to calibrated."""
SCALE = Scale("ridge", 1000.0)
COUNT_NOISE = math.sqrt(60)
"""The noise on a count, over that on an entry of the Gram matrix, in a release that is small
enough for it to matter."""
_SMOOTHING = 3.0
_BALANCE = 0.3
_HALF_BALANCED_EDGE = 0.5


def noise_edge(noise: float, width: int) -> float:
    """The largest eigenvalue of pure noise, with that deviation on each entry of a Gram matrix."""
    return 2 * noise * math.sqrt(width)


def penalty_of(gram: Floats) -> float:
    """λ for an exact Gram matrix. It follows how much the images differ from each other.

    The matrix's norm over its trace is the root mean square of the cosines between them.
    """
    variance = 1 - float(np.linalg.norm(gram)) / max(float(gram.trace()), 1e-30)
    return max(_PENALTY_FOR_VARIANCE * variance, _LEAST_PENALTY)


def penalty_for(edge: float, exact: float = PENALTY) -> float:
    return exact + edge / 6


def shifted(gram: Floats, penalty: float) -> Floats:
    """gram + penalty · I, float64."""
    result = gram.astype(np.float64)
    result[np.diag_indices(len(gram))] += penalty
    return result


def invert(gram: Floats, edge: float = 0.0, exact: float = PENALTY) -> Floats:
    """(gram + λI)⁻¹, float64. `gram: [width, width]` may hold noise up to that `edge`.

    `exact` is λ without noise.
    """
    gram, penalty = gram.astype(np.float64, copy=False), penalty_for(edge, exact)
    if not edge:
        with contextlib.suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(shifted(gram, penalty / 2))
            return np.linalg.inv(shifted(gram, penalty))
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
