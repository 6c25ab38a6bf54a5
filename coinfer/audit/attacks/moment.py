"""Attacks on a site's Gram matrix XᵀX, which the operator holds. They need no label and no query.

The matrix is large along the site's own images, so they have less leverage under it than others do.
"""

import math

import numpy as np

from coinfer.audit.attacks.observed import TINY, Observed
from coinfer.core.arrays import Floats

_LEAST_PENALTY = 1e-3
# Noise of deviation s has eigenvalues down to −2s√width, and the penalty must outweigh them.
_NOISE_PENALTY = 3.0


def leverage(features: Floats, gram: Floats, noise: float) -> Floats:
    """[images]; log xᵀ(A + λI)⁻¹x for each row of `features`. `noise` is that on an entry of A."""
    penalty = _LEAST_PENALTY + _NOISE_PENALTY * noise * math.sqrt(len(gram))
    whitened = np.linalg.solve(gram + penalty * np.eye(len(gram)), features.T).T
    values: Floats = np.log(np.maximum((whitened * features).sum(1), TINY))
    return values


def reference_leverage(features: Floats, own: Floats, images: int, noise: float) -> Floats:
    """The leverage under an attacker's `own` Gram matrix, scaled to `images` and without noise."""
    own = own.astype(np.float64)
    return leverage(features, own.T @ own * images / len(own), noise)


def moment(observed: Observed) -> Floats | None:
    return None if observed.leverage is None else -observed.leverage


def moment_lira(observed: Observed) -> Floats | None:
    """`moment` against the references, as an unusual image has much leverage under any matrix."""
    references = observed.references
    if observed.leverage is None or references is None or references.leverage is None:
        return None
    scores: Floats = references.leverage.mean(0, where=~references.saw) - observed.leverage
    return scores
