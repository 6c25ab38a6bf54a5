"""The evidence rule with a bound on each thing that a lying client controls.

The constants were chosen on CIFAR-10 clients' held-out images.
"""

import numpy as np

from coinfer.aggregation.stand_in import discounted_counts, everyones_evidence
from coinfer.aggregation.votes import Combined, Votes
from coinfer.core.arrays import Floats

_COUNT_CAP = 0.5
"""Of the median client's largest count."""
_REACH = 1.0
"""How far from the median, in nats, a client's evidence still pulls."""
_OUTLIER = 5.0
"""A client this many times as far from the medians as the median client has half its weight."""
_LIARS = 2
_UNCONFIRMED = -3.0
"""The best score of a class that only so few hold. It wins if nothing else is recognised."""


def _bounded(counts: Floats) -> Floats:
    """[clients, classes]. No client counts for more than the median one, overall or in a class."""
    totals = counts.sum(1, keepdims=True)
    counts = counts * np.minimum(1, np.median(totals) / totals)
    capped: Floats = np.minimum(counts, _COUNT_CAP * np.median(counts.max(1)))
    return capped


def _weighted_median(values: Floats, weights: Floats) -> Floats:
    """Over clients, of `values: [clients, images, classes]` by `weights: [clients, 1, classes]`."""
    order = values.argsort(0)
    below = np.take_along_axis(weights, order, 0).cumsum(0)
    middle = (below < below[-1] / 2).sum(0, keepdims=True)
    median: Floats = np.take_along_axis(values, np.take_along_axis(order, middle, 0), 0)[0]
    return median


def robust(votes: Votes) -> Combined:
    """A class's score is its median evidence, plus the mean of the clipped offsets from that.

    A client that is far from the medians on an image is hardly heard on that image.
    """
    evidence, counts = everyones_evidence(votes), discounted_counts(votes)
    weights = _bounded(counts).astype(np.float32)[:, None]
    medians = _weighted_median(evidence, weights)
    offsets = evidence - medians
    distances = np.sqrt((weights * offsets**2).sum(2) / weights.sum(2))
    # Where most clients agree exactly, another opinion is not yet a lie.
    usual = np.maximum(np.median(distances, axis=0), 0.1)
    shares = weights / (1 + (distances / (_OUTLIER * usual)) ** 4)[:, :, None]
    shares /= np.maximum(shares.sum(0), 1e-30)
    scores = medians + (shares * offsets.clip(-_REACH, _REACH)).sum(0)
    holders = np.count_nonzero(counts, axis=0)
    # In a small network few hold any class.
    unconfirmed = holders <= min(_LIARS, (len(counts) - 1) // 4)
    scores = np.where(unconfirmed, np.minimum(scores, _UNCONFIRMED), scores)
    scores = np.where(holders > 0, scores, -np.inf)
    probabilities = np.exp(scores - scores.max(1, keepdims=True))
    probabilities /= probabilities.sum(1, keepdims=True)
    return Combined("robust", probabilities, (shares * probabilities).sum(2))
