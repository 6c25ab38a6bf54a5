"""The paper's four weighted means: Σ wᵢ pᵢ / Σ wᵢ."""

import numpy as np

from coinfer.aggregation.votes import Combined, Votes
from coinfer.core.arrays import Floats


def weighted_mean(rule: str, votes: Votes, weights: Floats) -> Combined:
    """`weights: [clients, images]`. An image whose weights are all zero gets the plain mean."""
    weights = np.where(weights.any(0), weights, 1).astype(np.float64)
    weights /= weights.sum(0)
    return Combined(rule, np.einsum("ci,cik->ik", weights, votes.probabilities), weights)


def average(votes: Votes) -> Combined:
    return weighted_mean("average", votes, np.ones_like(votes.confidence))


def confidence(votes: Votes) -> Combined:
    return weighted_mean("confidence", votes, votes.confidence)


def softmax(votes: Votes) -> Combined:
    return weighted_mean("softmax", votes, np.exp(votes.confidence))


def entropy(votes: Votes) -> Combined:
    probabilities = votes.probabilities
    weights = np.exp((probabilities * np.log(np.maximum(probabilities, 1e-30))).sum(2))
    # A client with one class has no entropy on any image, and would win every vote.
    # It gets the weight of a client that cannot tell the classes apart.
    weights[np.count_nonzero(votes.counts, axis=1) == 1] = 1 / len(votes.labels)
    return weighted_mean("entropy", votes, weights)
