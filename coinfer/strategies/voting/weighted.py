"""The paper's four weighted means: Σ wᵢ pᵢ / Σ wᵢ."""

from collections.abc import Callable

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.rule import Rule, Scored


class WeightedMean(Rule):
    def __init__(self, name: str, weigh: Callable[[Votes], Floats], summary: str) -> None:
        """`weigh` gives [images, clients]. An image whose weights are all zero gets the mean."""
        self.name, self._weigh, self.summary = name, weigh, summary

    def score(self, votes: Votes) -> Scored:
        cohort, given = votes.cohort, self._weigh(votes)
        weights = np.where(given.any(1, keepdims=True), given, np.float64(1))
        weights /= weights.sum(1, keepdims=True)
        mean = cohort.by_class(weights.take(cohort.owners, 1) * votes.probabilities)
        return Scored(mean, lambda: weights)


def equal(votes: Votes) -> Floats:
    return np.ones((votes.images, len(votes.cohort)))


def confidence(votes: Votes) -> Floats:
    return votes.confidence


def softmax(votes: Votes) -> Floats:
    return np.exp(votes.confidence)


def entropy(votes: Votes) -> Floats:
    cohort, probabilities = votes.cohort, votes.probabilities
    weights = np.exp(cohort.by_client(probabilities * np.log(np.maximum(probabilities, 1e-30))))
    # A client with one class has no entropy on any image, and would win every vote.
    # It gets the weight of a client that cannot tell the classes apart.
    return np.where(cohort.derived(Cohort.classes_held) == 1, 1 / len(votes.labels), weights)


RULES = (
    WeightedMean("average", equal, "Every client counts the same."),
    WeightedMean("confidence", confidence, "A client counts as far as it recognises the image."),
    WeightedMean("softmax", softmax, "Like confidence, with the differences softened."),
    WeightedMean("entropy", entropy, "A client counts as far as its answer is decisive."),
)
