"""How good a classifier's answers are, as a clinic or a factory counts. No aggregator loads this.

Every interval is one of 95%. The images of one group, such as a patient, are not independent, so
`groups: [images]` widens it by as much as they turn out alike.
"""

import math
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.findings import NOT_KNOWN, Marks
from coinfer.evaluation.intervals import Estimate, Z, wilson_interval

_BINS = 15


def _design_effect(deviations: Floats, groups: Integers) -> float:
    """The variance of a sum over groups, against that over independent images; at least 1.

    Where no image deviates, a group's images are taken to be one.
    """
    own = np.unique(groups, return_inverse=True)[1]
    if not deviations.any():
        return float(len(own) / (own.max() + 1))
    if not own.any():
        return float(len(own))
    between = np.square(np.bincount(own, deviations)).sum() * (own.max() + 1) / own.max()
    return max(1.0, float(between / np.square(deviations).sum()) * (len(own) - 1) / len(own))


def share(is_hit: Mask, groups: Integers) -> Estimate:
    if not len(is_hit):
        return Estimate()
    value = float(is_hit.mean())
    images = len(is_hit) / _design_effect(is_hit - value, groups)
    return Estimate(value, wilson_interval(value * images, images))


def _placements(scores: Floats, among: Floats) -> Floats:
    """The share of `among` that each score beats."""
    among = np.sort(among)
    below = np.searchsorted(among, scores, "left") + np.searchsorted(among, scores, "right")
    return below / (2 * len(among))


def auc_interval(positives: Floats, others: Floats, spread: float = 1.0) -> tuple[float, float]:
    """DeLong's interval, widened by `spread`."""
    sides = _placements(positives, others), _placements(others, positives)
    # One contrary image is added to each side, or a perfect split of five would look certain.
    variance = sum((side.var() + 0.25 / len(side)) / len(side) for side in sides)
    centre, half = float(sides[0].mean()), Z * spread * math.sqrt(variance)
    return round(max(0.0, centre - half), 4), round(min(1.0, centre + half), 4)


def auc(is_positive: Mask, scores: Floats, groups: Integers) -> Estimate:
    if is_positive.all() or not is_positive.any():
        return Estimate()
    spread = math.sqrt(_design_effect(_auc_deviations(is_positive, scores), groups))
    interval = auc_interval(scores[is_positive], scores[~is_positive], spread)
    return Estimate(float(roc_auc_score(is_positive, scores)), interval)


def _auc_deviations(is_positive: Mask, scores: Floats) -> Floats:
    """[images]; each one's part in the error of the AUC."""
    deviations = np.empty(len(scores))
    for own, sign in [(is_positive, 1), (~is_positive, -1)]:
        placements = _placements(scores[own], scores[~own])
        deviations[own] = sign * (placements - placements.mean()) / own.sum()
    return deviations


def has_auc(marks: Marks) -> Mask:
    """[findings]; whether some images have it and some do not."""
    both: Mask = (marks > 0).any(0) & (marks == 0).any(0)
    return both


def mean_auc(
    marks: Marks, scores: Floats, groups: Integers, less: Floats | None = None
) -> Estimate:
    """The mean AUC of the findings that have one, or what it gains over that of the scores `less`.

    The scores are [images, findings]. An image's deviations are added up before they are squared,
    so the interval allows for findings that go together, and for scores that err alike.
    """
    if not len(columns := np.flatnonzero(has_auc(marks))):
        return Estimate()
    value, deviations, contrary = 0.0, np.zeros(len(marks)), 0.0
    for column in columns:
        known = marks[:, column] != NOT_KNOWN
        is_positive = marks[known, column] > 0
        for sign, own in [(1, scores), (-1, less)]:
            if own is not None:
                value += sign * float(roc_auc_score(is_positive, own[known, column]))
                deviations[known] += sign * _auc_deviations(is_positive, own[known, column])
        # As in `auc_interval`.
        contrary += sum(0.25 / side.sum() ** 2 for side in (is_positive, ~is_positive))
    known = (marks[:, columns] != NOT_KNOWN).any(1)
    effect = _design_effect(deviations[known], groups[known])
    half = Z * math.sqrt(effect * (np.square(deviations).sum() + contrary))
    low, high = ((value + side * half) / len(columns) for side in (-1, 1))
    least = 0.0 if less is None else -1.0
    return Estimate(value / len(columns), (round(max(least, low), 4), round(min(1.0, high), 4)))


class Reliability(NamedTuple):
    """Images in bins of equal width by their label's probability. All are [bins that hold any]."""

    images: Integers
    probability: Floats
    accuracy: Floats

    @classmethod
    def of(cls, probability: Floats, right: Mask) -> "Reliability":
        bins = np.minimum((probability * _BINS).astype(int), _BINS - 1)
        images = np.bincount(bins)
        filled = images > 0
        means = (np.bincount(bins, x)[filled] / images[filled] for x in (probability, right))
        return cls(images[filled], *means)

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(abs(self.probability - self.accuracy), weights=self.images))

    @property
    def chance_error(self) -> float:
        """The error that perfect probabilities would have on so few images, roughly."""
        variances = (self.probability * (1 - self.probability)).clip(0) / self.images
        return float(np.average(np.sqrt(2 / np.pi * variances), weights=self.images))


def referral_curve(trust: Floats, right: Mask) -> tuple[Floats, Floats]:
    """The share referred to a person, the least trusted first, and the accuracy on the rest."""
    kept = np.arange(1, len(right) + 1)
    accuracy = right[(-trust).argsort(kind="stable")].cumsum() / kept
    return 1 - kept[::-1] / len(right), accuracy[::-1]
