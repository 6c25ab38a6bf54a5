"""Choosing members and non-members that are labelled alike."""

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.core.findings import Marks

_LEAST_ALIKE = 5
"""With the usual hold-out of a fifth, fewer images would seldom stand on both sides."""


def strata_of(marks: Marks) -> Integers:
    """[images]; equal for images with the same marks or, where those are rare, with similar ones.

    Membership has no say. To give each non-member its nearest member would choose members with
    commoner findings, which any model answers better.
    """
    is_present = marks > 0
    count = is_present.sum(1, keepdims=True)
    rarest = np.where(is_present, is_present.sum(0), len(marks) + 1).argmin(1, keepdims=True)
    strata: Integers = np.zeros(len(marks), np.int64)
    for traits in (marks, is_present, np.hstack([rarest, count]), count):
        rows = np.flatnonzero(strata == 0)
        _, kinds, sizes = np.unique(traits[rows], axis=0, return_inverse=True, return_counts=True)
        is_common = sizes[kinds] >= _LEAST_ALIKE
        strata[rows[is_common]] = strata.max(initial=0) + 1 + kinds[is_common]
    return strata


def matched(classes: Integers, is_member: Mask, most: int, random: np.random.Generator) -> Integers:
    """Shuffled rows: as many members as non-members of each class, and at most `most` a side.

    Both arrays are [images]. With unequal class mixes, an attack would measure which classes a
    client holds, and not which images.
    """
    pairs = [np.empty((0, 2), np.int64)]
    for label in np.unique(classes):
        members = random.permutation(np.flatnonzero((classes == label) & is_member))
        others = random.permutation(np.flatnonzero((classes == label) & ~is_member))
        count = min(len(members), len(others))
        pairs.append(np.column_stack([members[:count], others[:count]]))
    return random.permutation(random.permutation(np.concatenate(pairs))[:most].ravel())
