"""Figures with intervals from counts, which may be noisy and of images that come in groups."""

import math

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.decisions.counts import Tally
from coinfer.evaluation.intervals import Estimate, Z, wilson_interval


def _independent(tally: Tally) -> float:
    """As many independent images as these are worth, if a group's all go one way."""
    return tally.images**2 / max(float(tally.clustered.sum()), tally.images)


def _widened(value: float, low: float, high: float, noise: float, least: float = 0.0) -> Estimate:
    low, high = (
        value - math.hypot(value - low, Z * noise),
        value + math.hypot(high - value, Z * noise),
    )
    return Estimate(
        round(value, 4),
        (max(math.floor(100 * low) / 100, least), min(math.ceil(100 * high) / 100, 1)),
    )


def _mean(tally: Tally, scores: Floats) -> tuple[float, float]:
    """Of a score for each entry, and the deviation that noise gives it."""
    mean = float(np.clip((tally.values * scores).sum() / tally.images, np.min(scores), 1))
    return mean, math.sqrt((tally.noise * (scores - mean) ** 2).sum()) / tally.images


def share(tally: Tally, is_hit: Floats) -> Estimate:
    """Wilson's interval, with a correction for continuity. `is_hit` marks entries by a 1."""
    if not tally.is_enough:
        return Estimate()
    (value, noise), images = _mean(tally, is_hit), _independent(tally)
    low, _ = wilson_interval(max(value * images - 0.5, 0), images)
    _, high = wilson_interval(min(value * images + 0.5, images), images)
    return _widened(value, low, high, noise)


def difference(pairs: Tally) -> Estimate:
    """From [the first hits, the second hits]: the first's share less the second's."""
    if not pairs.is_enough:
        return Estimate()
    (value, noise), images = _mean(pairs, np.array([[0.0, -1], [1, 0]])), _independent(pairs)
    discordant = max(pairs.values[0, 1] + pairs.values[1, 0], 0) / pairs.images
    half = Z * math.sqrt((max(discordant - value**2, 0) + 1 / images) / images)
    return _widened(value, value - half, value + half, noise, least=-1)


def auc(negatives: Tally, positives: Tally) -> Estimate:
    """From two histograms, with DeLong's interval. Scores in one bin count as a tie."""
    if not (negatives.is_enough and positives.is_enough):
        return Estimate()

    def below(tally: Tally) -> Floats:
        return np.asarray((tally.values.cumsum() - tally.values / 2) / tally.images).clip(0, 1)

    sides = (positives, below(negatives)), (negatives, 1 - below(positives))
    means, noises = zip(*(_mean(*side) for side in sides), strict=True)
    value, variance = float(np.mean(means)), 0.0
    for tally, placements in sides:
        spread = max(float(tally.values @ (placements - value) ** 2), 0) / tally.images
        variance += (spread + 0.25 / _independent(tally)) / _independent(tally)
    half = Z * math.sqrt(variance)
    return _widened(value, value - half, value + half, math.hypot(*noises))
