"""Attacks on a bank of patches, whose answer is the distance of each patch to its nearest."""

from collections.abc import Callable

import numpy as np

from coinfer.audit.attacks.observed import Observed
from coinfer.core.arrays import Floats

NAMES = ("least-distance", "mean-distance", "largest-distance", "at-floor")
_DECIMALS = 5
"""Distances that were worked out from a heat map must tie where the sites' own do."""


def closeness(distances: Floats, floor: float) -> list[float]:
    """One image's score under each of `NAMES`, from the distances of all its patches.

    The floor is no secret, as it is the commonest distance in a site's answers.
    """
    above = (distances.astype(np.float64) - floor).round(_DECIMALS)
    return [-above.min(), -above.mean(), -above.max(), (above <= 0).mean()]


def attack(name: str) -> Callable[[Observed], Floats | None]:
    column = NAMES.index(name)
    return lambda observed: None if observed.closeness is None else observed.closeness[:, column]
