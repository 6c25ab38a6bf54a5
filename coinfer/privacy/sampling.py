"""Choosing the images that an audit judges."""

import numpy as np

from coinfer.core.arrays import Integers, Mask


def matched(groups: Integers, is_member: Mask, most: int, random: np.random.Generator) -> Integers:
    """Shuffled rows: as many members as non-members of each group, and at most `most` a side.

    Both arrays are [images]. With unequal class mixes, an attack would measure which classes a
    client holds, and not which images. Shuffling keeps a drift in time from looking like a leak.
    """
    pairs = [np.empty((0, 2), np.int64)]
    for group in np.unique(groups):
        members = random.permutation(np.flatnonzero((groups == group) & is_member))
        others = random.permutation(np.flatnonzero((groups == group) & ~is_member))
        count = min(len(members), len(others))
        pairs.append(np.column_stack([members[:count], others[:count]]))
    return random.permutation(random.permutation(np.concatenate(pairs))[:most].ravel())
