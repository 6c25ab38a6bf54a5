"""Attacks on a site's moment XᵀX, which the operator holds. They need no label and no query.

A moment is large along its own images, so they have less leverage under it than other images do.
"""

import math

import numpy as np

from coinfer.audit.attacks.observed import TINY, Observed
from coinfer.core.arrays import Floats

_LEAST_PENALTY = 1e-3
# Noise of deviation s has eigenvalues down to −2s√width, and the penalty must outweigh them.
_NOISE_PENALTY = 3.0


def leverage(features: Floats, moment: Floats, noise: float = 0.0) -> Floats:
    """[images]; log xᵀ(A + λI)⁻¹x for each row of `features`. `noise` is that on an entry of A."""
    width = len(moment)
    penalty = _LEAST_PENALTY + _NOISE_PENALTY * noise * math.sqrt(width)
    whitened = np.linalg.solve(moment + penalty * np.eye(width), features.T).T
    values: Floats = np.log(np.maximum((whitened * features).sum(1), TINY))
    return values


def reference_leverage(features: Floats, own: Floats, images: int, noise: float) -> Floats:
    """As under a moment of that many `images`. An attacker adds no noise to its `own` features."""
    own = own.astype(np.float64)
    return leverage(features, own.T @ own * images / len(own), noise)


def moment(observed: Observed) -> Floats | None:
    return None if observed.leverage is None else -observed.leverage


def moment_lira(observed: Observed) -> Floats | None:
    """An unusual image has much leverage under any moment, which the references take away."""
    references = observed.references
    if observed.leverage is None or references is None or references.leverage is None:
        return None
    scores: Floats = references.leverage.mean(0, where=~references.saw) - observed.leverage
    return scores
