"""The distances of patches to a bank, and the map and the score that follow from them."""

import math

import numpy as np

from coinfer.core.arrays import Codes, Floats

ZERO, SPREAD = 128, 32
"""A patch's code is ZERO + SPREAD × √depth × a vector of length 1, in bytes."""
FARTHEST = 2.0
_BLOCK = 1024
"""So many patches meet so many of the bank at once, which stays in a processor's cache."""
_WORST_PATCHES = 3
_NEIGHBOUR = 0.15
"""The weight of the patch on either side in a map."""


class Bank:
    """Patches, ready to be searched. Safe to share between threads."""

    def __init__(self, codes: Codes) -> None:
        """`codes: [patches, depth]`."""
        self._vectors = centred(codes)
        self._halves = np.square(self._vectors).sum(1) / 2

    def distances(self, codes: Codes) -> Floats:
        """float32 [patches], from 0 to `FARTHEST`; of `codes: [patches, depth]` to their nearest.

        Floats hold these sums of whole numbers exactly, so every machine and batch gives the same.
        """
        squares = np.empty(len(codes), np.float32)
        for start in range(0, len(codes), _BLOCK):
            vectors = centred(codes[start : start + _BLOCK])
            best = np.full(len(vectors), -np.inf, np.float32)
            for first in range(0, len(self._vectors), _BLOCK):
                products = vectors @ self._vectors[first : first + _BLOCK].T
                products -= self._halves[first : first + _BLOCK]
                np.maximum(best, products.max(1), out=best)
            squares[start : start + _BLOCK] = np.square(vectors).sum(1) - 2 * best
        distances: Floats = np.sqrt(squares.clip(0)) / (SPREAD * math.sqrt(codes.shape[1]))
        return distances.clip(0, FARTHEST)


def centred(codes: Codes) -> Floats:
    return codes.astype(np.float32) - ZERO


def smoothed(distances: Floats, grid: int) -> Floats:
    """What a heat map shows of `distances: [tiles, grid²]`, in the same shape."""
    blur = np.eye(grid) + _NEIGHBOUR * (np.eye(grid, k=1) + np.eye(grid, k=-1))
    blur /= blur.sum(1, keepdims=True)
    maps: Floats = blur @ distances.reshape(-1, grid, grid) @ blur.T
    return maps.reshape(distances.shape).astype(np.float32)


def tile_scores(distances: Floats, grid: int) -> Floats:
    """[tiles], from `distances: [tiles, grid²]`. An image's score is the largest of its tiles'."""
    scores: Floats = np.sort(smoothed(distances, grid), 1)[:, -_WORST_PATCHES:].mean(1)
    return scores
