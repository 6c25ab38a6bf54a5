"""Groups of clients that share no class with each other, such as a newcomer and everyone else."""

import numpy as np

from coinfer.arrays import Floats, Integers

# Of the largest holder's count. A few stray images say too little to compare two clients by.
_LEAST_HOLDING = 0.02


def class_groups(counts: Floats) -> Integers:
    """[classes], from `counts: [clients, classes]`; the same number for classes of one group."""
    holds = (counts > _LEAST_HOLDING * counts.max(0)).astype(np.float32)
    tied = (holds @ holds.T > 0) | np.eye(len(counts), dtype=bool)
    groups = np.arange(len(counts))
    while ((lowest := np.where(tied, groups, len(counts)).min(1)) < groups).any():
        groups = lowest
    holders: Integers = groups[counts.argmax(0)]
    return holders


def regrouped(scores: Floats, familiar: Floats, counts: Floats) -> Floats:
    """Move each group's scores together until its best equals its best of `familiar`.

    Both are [images, classes]. Scores compare classes only within a group, so between groups the
    one that recognises the image better must win.
    """
    groups = np.where(counts.any(0), class_groups(counts), -1)
    scores = scores.copy()
    for group in set(groups.tolist()) - {-1}:
        own = groups == group
        scores[:, own] += (familiar[:, own].max(1) - scores[:, own].max(1))[:, None]
    return scores
