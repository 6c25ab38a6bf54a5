"""The Gaussian mechanism, on the system's secure source of randomness."""

import math
import os
from collections.abc import Callable
from functools import cache

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask

Entropy = Callable[[int], bytes]
"""Gives that many random bytes. Only experiments and tests take another than `os.urandom`."""

_GRID_BITS = 10


@cache
def deviation(epsilon: float, delta: float) -> float:
    """The least noise that gives (ε, δ) to a vector that one unit moves by at most 1."""
    from dp_accounting.gaussian_mechanism import get_sigma_gaussian

    return float(get_sigma_gaussian(epsilon, delta))


def uniform(count: int, entropy: Entropy = os.urandom) -> Floats:
    """float64 [count], inside (0, 1) and symmetric about a half."""
    return ((np.frombuffer(entropy(8 * count), np.uint64) >> np.uint64(12)) + 0.5) / 2**52


def add_noise(values: Floats, sigma: float, entropy: Entropy = os.urandom) -> Floats:
    """float64, rounded to about a thousandth of `sigma`.

    The last bits of a sum of floats can tell which value the noise was added to (Mironov, 2012).
    The grid is some 2⁴⁰ times coarser than those, and the same for every value.
    """
    from scipy.special import ndtri

    noisy = values + sigma * ndtri(uniform(values.size, entropy)).reshape(values.shape)
    step = 2.0 ** (math.floor(math.log2(sigma)) - _GRID_BITS)
    # Adding zero turns −0 into 0, which would keep a sign that the rounding is to hide.
    rounded: Floats = np.round(noisy / step) * step + 0.0
    return rounded


def group_weights(groups: Integers | None, images: int) -> Floats:
    """[images]; one over the size of each image's group, so that every group weighs 1."""
    if groups is None:
        return np.ones(images)
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    weights: Floats = 1 / sizes[places]
    return weights


def noisy_counts(
    counts: Floats, held: Mask, sigma: float, entropy: Entropy = os.urandom
) -> Integers:
    """[labels]. Which labels are `held` is public, so each has at least 1, and the others 0."""
    noisy = add_noise(counts, sigma, entropy)
    return np.where(held, noisy.round().clip(1), 0).astype(np.int64)


class GaussianSteps:
    """Steps that share one 1/σ², and so are together as private as one Gaussian mechanism.

    That also holds where a step and its share depend on the earlier steps' results (Smith and
    Thakurta, 2022).
    """

    def __init__(self, sigma: float, entropy: Entropy = os.urandom) -> None:
        self._sigma, self._entropy = sigma, entropy
        self.left = 1.0
        """The share that is not spent."""

    def deviation(self, share: float, sensitivity: float = 1.0) -> float:
        return sensitivity * self._sigma / math.sqrt(share)

    def release(self, values: Floats, share: float, sensitivity: float = 1.0) -> Floats:
        """`values` with noise. One unit of the data may move them by `sensitivity`, in length."""
        if not 0 < share <= self.left:
            raise ValueError("the steps would spend more than their ε")
        self.left -= share
        return add_noise(values, self.deviation(share, sensitivity), self._entropy)
