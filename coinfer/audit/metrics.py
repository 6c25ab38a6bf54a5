"""How well scores tell members from non-members. Every function takes two arrays [images].

A higher score means "was in the training set". Ties count half.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, kolmogi, ndtr, ndtri
from scipy.stats import hypergeom, mannwhitneyu
from sklearn.metrics import roc_curve

from coinfer.core.arrays import Floats, Integers

# Thresholds, as quantiles of all scores. They ignore membership, so trying them all costs no more
# than a division of the level by their number.
_QUANTILES = (0.005, 0.02, 0.1, 0.5, 0.8, 0.95, 0.98, 0.99, 0.995, 0.998)


class Roc(NamedTuple):
    """False-positive and true-positive rates at every threshold, from (0, 0) to (1, 1)."""

    fpr: Floats
    tpr: Floats

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.tpr, self.fpr))

    @property
    def advantage(self) -> float:
        return float(np.abs(self.tpr - self.fpr).max())

    def tpr_at(self, fpr: float) -> float:
        return float(self.tpr[self.fpr <= fpr].max())


def roc(members: Floats, others: Floats) -> Roc:
    scores = np.concatenate([members, others])
    is_member = np.arange(len(scores)) < len(members)
    return Roc(*roc_curve(is_member, scores, drop_intermediate=False)[:2])


def auc(members: Floats, others: Floats) -> float:
    return roc(members, others).auc


def auc_p_value(members: Floats, others: Floats, spread: float = 1.0) -> float:
    """The two-sided Mann-Whitney test, with its deviation widened by `spread`."""
    chance = mannwhitneyu(members, others, method="asymptotic").pvalue
    return float(2 * ndtr(ndtri(chance / 2) / spread))


def noise_floor(members: int, others: int) -> float:
    """The advantage that scores with no signal stay below 19 times in 20, by Kolmogorov's law."""
    return min(1.0, float(kolmogi(0.05)) * math.sqrt(1 / members + 1 / others))


def epsilon_from_counts(
    found: int, members: int, false_alarms: int, others: int, level: float
) -> float:
    """The Clopper-Pearson lower bound on ε at δ = 0, with `level` split over both rates."""
    if found == 0 or false_alarms == others:
        return 0.0
    tpr = betaincinv(found, members - found + 1, level / 2)
    fpr = betaincinv(false_alarms + 1, others - false_alarms, 1 - level / 2)
    return max(0.0, math.log(tpr / fpr), math.log((1 - fpr) / (1 - tpr)))


def _counts(members: Floats, others: Floats) -> tuple[Integers, Integers]:
    """Members found and false alarms, at a few thresholds."""
    pooled = np.concatenate([members, others])
    thresholds = np.unique(np.quantile(pooled, _QUANTILES, method="higher"))[:, None]
    return (members >= thresholds).sum(1), (others >= thresholds).sum(1)


def epsilon(members: Floats, others: Floats, level: float) -> float:
    """The best bound over a few thresholds; above 0 by chance with probability under `level`."""
    found, wrong = _counts(members, others)
    return max(
        epsilon_from_counts(right, len(members), false_alarms, len(others), level / len(found))
        for right, false_alarms in zip(found, wrong, strict=True)
    )


def tail_p_value(members: Floats, others: Floats) -> float:
    """Fisher's exact test at a few thresholds: it sees a few sure finds that leave the AUC flat."""
    found, wrong = _counts(members, others)
    chances = hypergeom.sf(found - 1, len(members) + len(others), len(members), found + wrong)
    return min(1.0, float(chances.min()) * len(found))
