"""Making a bounded bank from any number of patches: the centres of k-means on a random sample.

PatchCore's coreset would keep real patches, the rarest first. Those give their images away, and in
good parts they are often small flaws, which would then hide defects.
"""

import numpy as np

from coinfer.core.arrays import Codes, Floats, Integers
from coinfer.strategies.patches.bank import ZERO, Bank, centred

BANK_PATCHES = 512
_SAMPLE_PATCHES = 64 * BANK_PATCHES
_ROUNDS = 5


class Sample:
    """An even random sample of all the patches that were added. Each knows its image."""

    def __init__(self, size: int = _SAMPLE_PATCHES) -> None:
        self._size, self._random = size, np.random.default_rng(0)
        self._parts: list[tuple[Codes, Integers, Floats]] = []
        """Patches, their images, and a random number for each. Those with the least are kept."""
        self._count = 0

    def add(self, codes: Codes, image: int) -> None:
        """`codes: [patches, depth]`, of the image with this number."""
        self._parts.append((codes, np.full(len(codes), image), self._random.random(len(codes))))
        self._count += len(codes)
        if self._count > 2 * self._size:
            self.drawn()

    def drawn(self) -> tuple[Codes, Integers]:
        """The codes [patches, depth] in a random order, and the image of each."""
        codes, images, lots = map(np.concatenate, zip(*self._parts, strict=True))
        rows = lots.argsort()[: self._size]
        self._parts, self._count = [(codes[rows], images[rows], lots[rows])], len(rows)
        return self._parts[0][:2]


def centres_of(codes: Codes, count: int = BANK_PATCHES) -> Codes:
    """At most `count` patches that stand for `codes: [patches, depth]`, whose order is random."""
    from scipy.sparse import csr_array

    distinct = list({code.tobytes(): row for row, code in enumerate(codes)}.values())
    centres, vectors = codes[distinct[:count]], centred(codes)
    for _ in range(_ROUNDS):
        _, clusters, sizes = np.unique(
            Bank(centres).nearest(codes), return_inverse=True, return_counts=True
        )
        averaging = csr_array((1 / sizes[clusters].astype("f4"), (clusters, range(len(codes)))))
        means = averaging @ vectors
        centres = _coded(means)
    # A mean is shorter than its patches, so a wide cluster would be nearest to every odd patch.
    lengths = averaging @ np.linalg.norm(vectors, axis=1)
    return _coded(means * (lengths / np.linalg.norm(means, axis=1).clip(1))[:, None])


def _coded(vectors: Floats) -> Codes:
    return (vectors + ZERO).round().clip(0, 255).astype(np.uint8)
