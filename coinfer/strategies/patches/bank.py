"""The distances of patches to a bank, and the map and the score that follow from them."""

import math
from collections.abc import Iterator

import numpy as np

from coinfer.core.arrays import Codes, Floats, Integers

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

    def __init__(self, codes: Codes, groups: Integers | None = None) -> None:
        """`codes: [patches, depth]`, and perhaps the group that each comes from."""
        self._vectors, self._groups = centred(codes), groups
        self._halves = np.square(self._vectors).sum(1) / 2

    def distances(self, codes: Codes, groups: Integers | None = None) -> Floats:
        """float32 [patches]; of `codes: [patches, depth]` to their nearest, of other `groups`.

        Floats hold these sums of whole numbers exactly, so every machine and batch gives the same.
        """
        squares = np.empty(len(codes), np.float32)
        for rows in _blocks(len(codes)):
            vectors = centred(codes[rows])
            best = np.full(len(vectors), -np.inf, np.float32)
            for columns in _blocks(len(self._vectors)):
                products = vectors @ self._vectors[columns].T
                products -= self._halves[columns]
                if groups is not None and self._groups is not None:
                    products[groups[rows, None] == self._groups[columns]] = -np.inf
                np.maximum(best, products.max(1), out=best)
            squares[rows] = np.einsum("ij,ij->i", vectors, vectors) - 2 * best
        return to_distances(squares, codes.shape[1])


def _blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, count, _BLOCK))


def to_distances(squares: Floats, depth: int) -> Floats:
    """From the squared distances of codes to distances from 0 to `FARTHEST`."""
    distances: Floats = np.sqrt(squares.clip(0)) / (SPREAD * math.sqrt(depth))
    return distances.clip(0, FARTHEST)


def centred(codes: Codes) -> Floats:
    return np.subtract(codes, ZERO, dtype=np.float32)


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
