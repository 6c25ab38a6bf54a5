"""A figure with its interval of 95%. This needs no SciPy, so an aggregator can load it."""

import math
from statistics import NormalDist
from typing import NamedTuple

Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    """A figure and its interval. Both are None where there is nothing to count."""

    value: float | None = None
    interval: tuple[float, float] | None = None


def wilson_interval(hits: float, total: float) -> tuple[float, float]:
    centre, square = hits + Z**2 / 2, hits * (total - hits) / total + Z**2 / 4
    low, high = ((centre + side * Z * math.sqrt(square)) / (total + Z**2) for side in (-1, 1))
    return round(max(low, 0), 12), round(min(high, 1), 12)
