"""The score under which few new images fall, where the images of one patient or lot are alike."""

from typing import NamedTuple

import numpy as np

from coinfer.core.arrays import Floats, Integers
from coinfer.privacy.noise import group_weights


class Bound(NamedTuple):
    score: float
    level: float
    """The share of new patients' images that reach it, on average."""


def lower_bound(scores: Floats, groups: Integers, error: float, likeness: float = 1.0) -> Bound:
    """The highest score that keeps to the error both by images and by patients, or else the lowest.

    By images alone, a few with many plain slices would drown those who have one faint slice. This
    is conformal risk control, in which the next patient may lie wholly below the bound. Under a
    `likeness` of 0, a patient's images go their own ways, and only the next image may.
    """
    shares, order, risks = group_weights(groups, len(scores)), scores.argsort(), []
    for weights in (shares, np.ones(len(scores))):
        patient = np.average(weights / shares, weights=weights)
        newcomer = likeness * patient + (1 - likeness) * weights.mean()
        below = np.r_[0, weights[order].cumsum()[:-1]]
        risks.append((below + newcomer) / (weights.sum() + newcomer))
    missed = np.max(risks, 0).round(12)
    place = max(int(np.sum(missed <= error)) - 1, 0)
    # None is below the lowest, which any one patient is as likely to have as the next.
    level = 1 - (missed[place] if place else round(risks[0][0], 12))
    return Bound(float(scores[order[place]]), float(level))


def likeness_in(scores: Floats, groups: Integers) -> float:
    """From 0 to 1; the correlation of the scores' ranks within a group."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    ranks = np.searchsorted(np.sort(scores), scores)
    if len(sizes) == len(scores) or not ranks.any():
        return 1.0
    within = np.square(ranks - (np.bincount(places, ranks) / sizes)[places]).sum()
    return max(1 - float(within / (len(scores) - len(sizes)) / ranks.var(ddof=1)), 0)
