"""Groups of clients that share no class with each other, such as a newcomer and everyone else."""

import numpy as np

from coinfer.core.arrays import Floats, Integers

# Of the largest holder's count. A few stray images say too little to compare two clients by.
_LEAST_HOLDING = 0.02


def client_groups(counts: Floats) -> Integers:
    """[clients], from `counts: [clients, classes]`; the same number for clients of one group."""
    holds = (counts > _LEAST_HOLDING * counts.max(0)).astype(np.float32)
    tied = (holds @ holds.T > 0) | np.eye(len(counts), dtype=bool)
    groups = np.arange(len(counts))
    while ((lowest := np.where(tied, groups, len(counts)).min(1)) < groups).any():
        groups = lowest
    return groups


def class_groups(counts: Floats, groups: Integers) -> list[Integers]:
    """The classes of each group. A class goes with its largest holder."""
    holders = np.where(counts.any(0), groups[counts.argmax(0)], -1)
    return [np.flatnonzero(holders == group) for group in sorted(set(holders.tolist()) - {-1})]
