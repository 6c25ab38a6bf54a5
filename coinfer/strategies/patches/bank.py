"""The distances of patches to a bank, and the map and the score that follow from them."""

import math

import numpy as np

from coinfer.core.arrays import Codes, Floats, Integers

ZERO, SPREAD = 128, 32
"""A patch's code is ZERO + SPREAD × √depth × a vector of length 1, in bytes."""
FARTHEST = 2.0
_BLOCK = 512
"""So many patches meet the bank at once, which stays in a processor's cache."""
_WORST_SHARE = 0.01
_NEIGHBOUR = 0.15
"""The weight of the patch on either side in a map."""


class Bank:
    """Patches, ready to be searched. Safe to share between threads."""

    def __init__(self, codes: Codes) -> None:
        """`codes: [patches, depth]`."""
        self._vectors = centred(codes)
        self._halves = np.square(self._vectors).sum(1) / 2

    def nearest(self, codes: Codes) -> Integers:
        """[patches]; the row in the bank that is nearest to each of `codes: [patches, depth]`.

        Floats hold these sums of whole numbers exactly, so every machine and batch gives the same.
        """
        rows = np.empty(len(codes), np.int64)
        for start in range(0, len(codes), _BLOCK):
            products = centred(codes[start : start + _BLOCK]) @ self._vectors.T
            products -= self._halves
            rows[start : start + _BLOCK] = products.argmax(1)
        return rows

    def distances(self, codes: Codes) -> Floats:
        """float32 [patches], from 0 to `FARTHEST`; of `codes` to their nearest."""
        squares = np.empty(len(codes), np.float32)
        for start in range(0, len(codes), _BLOCK):
            block = codes[start : start + _BLOCK]
            gaps = centred(block) - self._vectors[self.nearest(block)]
            squares[start : start + _BLOCK] = np.einsum("ij,ij->i", gaps, gaps)
        distances: Floats = np.sqrt(squares) / (SPREAD * math.sqrt(codes.shape[1]))
        return distances.clip(0, FARTHEST)


def centred(codes: Codes) -> Floats:
    return np.subtract(codes, ZERO, dtype=np.float32)


def variety(codes: Codes, patches: int) -> Floats:
    """[tiles], from 0 to 1; how far the patches of `codes: [tiles, width]` lie from their mean.

    Each patch of a blank frame may be like some plain patch of a good part. Only this tells it.
    """
    variances = centred(codes).reshape(len(codes), patches, -1).var(1).mean(1)
    spreads: Floats = np.sqrt(variances) / SPREAD
    return spreads.clip(0, 1)


def smoothed(distances: Floats, grid: int) -> Floats:
    """What a heat map shows of `distances: [tiles, grid²]`, in the same shape."""
    blur = np.eye(grid) + _NEIGHBOUR * (np.eye(grid, k=1) + np.eye(grid, k=-1))
    blur /= blur.sum(1, keepdims=True)
    maps: Floats = blur @ distances.reshape(-1, grid, grid) @ blur.T
    return maps.reshape(distances.shape).astype(np.float32)


def scoring_patches(grid: int) -> int:
    """How many of a tile's patches make its score."""
    return math.ceil(_WORST_SHARE * grid**2)


def tile_scores(distances: Floats, grid: int) -> Floats:
    """[tiles]; the mean of the largest hundredth of `distances: [tiles, grid²]`.

    An image's score is the largest of its tiles'.
    """
    scores: Floats = np.sort(distances, 1)[:, -scoring_patches(grid) :].mean(1)
    return scores
