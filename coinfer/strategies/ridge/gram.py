"""A site's Gram matrix at the aggregator: checking it, and adding it to others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coinfer.core.arrays import Floats, Mask
from coinfer.core.spec import ModelSpec
from coinfer.errors import InvalidInput
from coinfer.strategies.ridge.algebra import COUNT_NOISE, noise_edge, shifted

_ROUNDING = 1e-5
_NOISE_MARGIN = 8.0
"""In deviations."""


@dataclass(frozen=True, eq=False)
class GramMatrix:
    """A site's checked Gram matrix, in half the memory."""

    upper: Floats
    """The entries on and above the diagonal, row by row."""

    @classmethod
    def checked(cls, matrix: Floats, model: ModelSpec) -> "GramMatrix":
        """Refuse what no `sum(model.counts)` features of length 1 and the declared noise give."""
        width = len(matrix)
        if not np.isfinite(matrix).all():
            raise _refusal("is not finite")
        images = sum(model.counts)
        noise, slack = model.noise, _ROUNDING * images
        if np.abs(matrix / 2 - matrix.T / 2).max() > slack / width / 2:
            raise _refusal("is not symmetric")
        # The declared counts are noisy too.
        variances = 2 * width + np.count_nonzero(model.counts) * COUNT_NOISE**2
        if matrix.trace(dtype=np.float64) > images + slack + _NOISE_MARGIN * noise * math.sqrt(
            variances
        ):
            raise _refusal(f"is larger than its {images} declared images allow")
        # A negative direction could cancel what the honest sites have given.
        floor = slack / 100 + noise_edge(noise, width) + _NOISE_MARGIN * noise
        try:
            np.linalg.cholesky(shifted(matrix, floor))
        except np.linalg.LinAlgError:
            raise _refusal("has a negative eigenvalue that its noise does not explain") from None
        return cls(matrix[upper_entries(width)].astype(np.float32, copy=False))

    @property
    def width(self) -> int:
        return math.isqrt(2 * len(self.upper))


def _refusal(fault: str) -> InvalidInput:
    return InvalidInput(f"the model's Gram matrix {fault}; remove its folder and fit it again")


def upper_entries(width: int) -> Mask:
    return ~np.tri(width, k=-1, dtype=bool)


def weighed_sum(grams: Sequence[GramMatrix], weights: Floats) -> Floats:
    """float64 [width, width]"""
    upper = np.zeros(len(grams[0].upper))
    for gram, weight in zip(grams, weights, strict=True):
        upper += gram.upper if weight == 1 else weight * gram.upper
    total = np.empty((width := grams[0].width, width))
    total[upper_entries(width)] = total.T[upper_entries(width)] = upper
    return total
