"""Choosing a bounded bank from any number of patches, in one pass."""

import numpy as np

from coinfer.core.arrays import Codes, Floats, Integers
from coinfer.strategies.patches.bank import Bank, centred, to_distances

BANK_PATCHES = 8192
_BUFFERED = 8
"""So many banks of patches are gathered before they are thinned to one."""
_CANDIDATES, _PICKS = 1024, 256
_SAMPLE_PATCHES = 4096


def farthest_first(codes: Codes, count: int) -> Integers:
    """At most `count` rows of `codes: [patches, depth]`, so chosen that every row has one nearby.

    This is PatchCore's greedy coreset, but each round picks many rows among the farthest few.
    """
    gaps, chosen = np.full(len(codes), np.inf, np.float32), list[int]()
    order = np.random.default_rng(0).permutation(len(codes))
    while len(chosen) < count and gaps.any():
        candidates = order[np.argsort(-gaps[order], kind="stable")[:_CANDIDATES]]
        between, own = _between(codes[candidates]), gaps[candidates]
        # The last rounds are short, so that no far row is passed over.
        picks, most = list[int](), min(_PICKS, (count - len(chosen)) // 2 + 1)
        while len(picks) < most and own.any():
            picks.append(int(own.argmax()))
            np.minimum(own, between[picks[-1]], out=own)
        chosen += candidates[picks].tolist()
        np.minimum(gaps, Bank(codes[candidates[picks]]).distances(codes), out=gaps)
    return np.sort(chosen)


def _between(codes: Codes) -> Floats:
    vectors = centred(codes)
    lengths = np.square(vectors).sum(1)
    between = to_distances(lengths[:, None] + lengths - 2 * vectors @ vectors.T, codes.shape[1])
    np.fill_diagonal(between, 0)
    return between


class Coreset:
    """The patches that stand for all that were added, and a random few. Each knows its image."""

    def __init__(self, size: int = BANK_PATCHES) -> None:
        self._size, self._random = size, np.random.default_rng(0)
        self._codes: list[Codes] = []
        self._images: list[Integers] = []
        self._lots: list[Floats] = []
        """A random number for each patch. Those with the least are the sample."""
        self._count = 0

    def add(self, codes: Codes, image: int) -> None:
        """`codes: [patches, depth]`, of the image with this number."""
        self._codes.append(codes)
        self._images.append(np.full(len(codes), image))
        self._lots.append(self._random.random(len(codes)))
        self._count += len(codes)
        if self._count > _BUFFERED * self._size + _SAMPLE_PATCHES:
            codes, images, lots = self._joined()
            kept = np.union1d(farthest_first(codes, self._size), lots.argsort()[:_SAMPLE_PATCHES])
            self._codes, self._images, self._lots = [codes[kept]], [images[kept]], [lots[kept]]
            self._count = len(kept)

    def bank(self) -> tuple[Codes, Integers]:
        """The codes [patches, depth], and the image of each."""
        codes, images, _ = self._joined()
        rows = farthest_first(codes, self._size)
        return codes[rows], images[rows]

    def sample(self) -> tuple[Codes, Integers]:
        """Likewise."""
        codes, images, lots = self._joined()
        rows = lots.argsort()[:_SAMPLE_PATCHES]
        return codes[rows], images[rows]

    def _joined(self) -> tuple[Codes, Integers, Floats]:
        return np.vstack(self._codes), np.concatenate(self._images), np.concatenate(self._lots)
