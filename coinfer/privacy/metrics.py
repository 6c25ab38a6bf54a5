"""How well scores tell members from non-members. Every function takes two arrays [images].

A higher score means "was in the training set". Ties count half.
"""

import math
from statistics import NormalDist

import numpy as np
from scipy.special import betaincinv, gammaln

from coinfer.core.arrays import Floats, Integers

_Z95 = NormalDist().inv_cdf(0.975)
_KOLMOGOROV_95 = 1.358
# Thresholds, as quantiles of all scores. They ignore membership, so trying them all costs no more
# than a division of the level by their number.
_QUANTILES = (0.005, 0.02, 0.1, 0.5, 0.8, 0.95, 0.98, 0.99, 0.995, 0.998)


def _placements(scores: Floats, among: Floats) -> Floats:
    """For each score, the share of `among` that it beats."""
    among = np.sort(among)
    below = np.searchsorted(among, scores, "left") + np.searchsorted(among, scores, "right")
    return below / (2 * len(among))


def auc(members: Floats, others: Floats) -> float:
    return float(_placements(members, others).mean())


def auc_interval(members: Floats, others: Floats, spread: float = 1.0) -> tuple[float, float]:
    """DeLong's 95% interval, widened by `spread`."""
    sides = _placements(members, others), _placements(others, members)
    # One contrary image is added to each side, or a perfect split of five would look certain.
    variance = sum((side.var() + 0.25 / len(side)) / len(side) for side in sides)
    centre, half = float(sides[0].mean()), _Z95 * spread * math.sqrt(variance)
    return max(0.0, centre - half), min(1.0, centre + half)


def auc_p_value(members: Floats, others: Floats, spread: float = 1.0) -> float:
    """The two-sided Mann-Whitney test, corrected for ties and continuity."""
    pairs, pooled = len(members) * len(others), np.concatenate([members, others])
    ranks = _placements(pooled, pooled) * len(pooled)
    deviation = spread * math.sqrt(pairs * ranks.var() / (len(pooled) - 1))
    excess = abs(auc(members, others) - 0.5) * pairs - 0.5
    return math.erfc(excess / deviation / math.sqrt(2)) if deviation > 0 and excess > 0 else 1.0


def _accused(scores: Floats, thresholds: Floats) -> Integers:
    return len(scores) - np.searchsorted(np.sort(scores), thresholds, "left")


def roc(members: Floats, others: Floats) -> tuple[Floats, Floats]:
    """False-positive and true-positive rates at every threshold, from (0, 0) to (1, 1)."""
    thresholds = np.append(np.unique(np.concatenate([members, others])), np.inf)[::-1]
    return _accused(others, thresholds) / len(others), _accused(members, thresholds) / len(members)


def advantage(members: Floats, others: Floats) -> float:
    fpr, tpr = roc(members, others)
    return float(np.abs(tpr - fpr).max())


def noise_floor(members: int, others: int) -> float:
    """The advantage that scores with no signal stay below 19 times in 20."""
    return min(1.0, _KOLMOGOROV_95 * math.sqrt(1 / members + 1 / others))


def tpr_at_fpr(members: Floats, others: Floats, rate: float) -> float:
    fpr, tpr = roc(members, others)
    return float(tpr[fpr <= rate].max())


def epsilon_from_counts(
    found: int, members: int, false_alarms: int, others: int, level: float
) -> float:
    """The Clopper-Pearson lower bound on ε at δ = 0, with `level` split over both rates."""
    if found == 0 or false_alarms == others:
        return 0.0
    tpr = betaincinv(found, members - found + 1, level / 2)
    fpr = betaincinv(false_alarms + 1, others - false_alarms, 1 - level / 2)
    return max(0.0, math.log(tpr / fpr), math.log((1 - fpr) / (1 - tpr)))


def _counts(members: Floats, others: Floats) -> list[tuple[int, int]]:
    """Members found and false alarms, at a few thresholds."""
    pooled = np.concatenate([members, others])
    thresholds = np.unique(np.quantile(pooled, _QUANTILES, method="higher"))
    return list(zip(_accused(members, thresholds), _accused(others, thresholds), strict=True))


def epsilon(members: Floats, others: Floats, level: float) -> float:
    """The best bound over a few thresholds; above 0 by chance with probability under `level`."""
    counts = _counts(members, others)
    return max(
        epsilon_from_counts(found, len(members), wrong, len(others), level / len(counts))
        for found, wrong in counts
    )


def tail_p_value(members: Floats, others: Floats) -> float:
    """Fisher's exact test at a few thresholds: it sees a few sure finds that leave the AUC flat."""

    def log_ways(total: int, chosen: Integers) -> Floats:
        ways: Floats = gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)
        return ways

    counts, chances = _counts(members, others), []
    for found, wrong in counts:
        accused = np.array(found + wrong)
        as_many = np.arange(found, min(len(members), found + wrong) + 1)
        ways = log_ways(len(members), as_many) + log_ways(len(others), accused - as_many)
        chances.append(np.exp(ways - log_ways(len(members) + len(others), accused)).sum())
    return min(1.0, float(min(chances)) * len(counts))
