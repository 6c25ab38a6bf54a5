"""The limits past which an image is `unknown`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats, Integers
from coinfer.decisions.appearance import UsualAppearance
from coinfer.decisions.numerics import out_of_fold, tolerance_rank

_FALSE_UNKNOWNS, _RISK = 0.05, 0.05
"""`unknown` takes more than this share of real images only at this risk."""
_MOST_AIMED_UNKNOWNS = 0.03
_FOLDS = 10


def unknown_limits(
    familiarity: Floats, appearance: Floats | None, groups: Integers, cases: Sequence[Integers] = ()
) -> dict[str, Any]:
    """A calibration's fields for them, from images of the classes that the network holds.

    With the rows of each of their `cases`, the limits are for a case's oddest image.
    """
    oddness = [-np.log(np.maximum(familiarity.astype(np.float64), 1e-30))]
    if appearance is not None:
        oddness.append(_distances_out_of_fold(appearance, groups))
    signals = np.column_stack(oddness)
    signals = np.array([signals[rows].max(0) for rows in cases]) if cases else signals
    limits = _limits(signals, min(len(np.unique(groups)), len(signals)))
    return {
        "least_familiarity": math.exp(-limits[0]),
        "appearance": None if appearance is None else UsualAppearance.fit(appearance),
        "farthest_appearance": limits[1:].sum(),
    }


def unknown_rank(images: int) -> int:
    """How many of them may be `unknown`."""
    # The k-th largest is passed by a share of real images that has a beta distribution.
    return min(tolerance_rank(images, _FALSE_UNKNOWNS, _RISK), int(_MOST_AIMED_UNKNOWNS * images))


def _distances_out_of_fold(statistics: Floats, groups: Integers) -> Floats:
    """Each from the images of other groups, as a new patient has no relatives among them."""

    def distances(known: Integers, rows: Integers) -> Floats:
        return UsualAppearance.fit(statistics[known]).distances(statistics[rows])

    _, first, copy_of = np.unique(statistics, axis=0, return_index=True, return_inverse=True)
    return out_of_fold(groups[first[copy_of]], distances, _FOLDS)


def _limits(oddness: Floats, groups: int) -> Floats:
    """[signals], from [images, signals]: limits that few real images pass in any signal."""
    usual, high = np.quantile(oddness, [0.5, 0.95], axis=0)
    spreads = np.maximum(high - usual, 0.05)
    worst = np.sort(((oddness - usual) / spreads).max(1))
    # A group's images pass or fail together, so it is groups that give the confidence.
    rank = unknown_rank(groups) * len(worst) // groups
    # Too few for that keep a margin beyond the oddest of them.
    limit = worst[-rank] if rank else worst[-1] + 0.5
    limits: Floats = usual + spreads * max(limit, 1)
    return limits
