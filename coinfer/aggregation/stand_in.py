"""Evidence for a network in which some clients, or all, give only probabilities."""

import numpy as np

from coinfer.aggregation.votes import Votes
from coinfer.core.arrays import Floats

# A client without evidence is as sure of strangers as of its own images. So its best answer ranks
# below an image that another client recognises, and says less about what is familiar.
_HANDICAP = 1.5
_DISCOUNT = 0.1
# Rounded or label-only answers hold zeros, and one client's zero must not veto a class. Over many
# classes the floor is lower, or it would add up to most of the probability.
_LEAST_PROBABILITY = 0.003
_ALL_FLOORS = 0.03


def everyones_evidence(votes: Votes) -> Floats:
    """[clients, images, classes]; log(confidence × probability) stands in where there is none."""
    if votes.gives_evidence.all():
        return votes.evidence
    claimed = votes.probabilities * votes.confidence[:, :, None]
    floor = min(_LEAST_PROBABILITY, _ALL_FLOORS / len(votes.labels))
    guessed = np.log(claimed + floor) - _HANDICAP
    return np.where(votes.gives_evidence[:, None, None], votes.evidence, guessed)


def discounted_counts(votes: Votes) -> Floats:
    """[clients, classes]; for pooling `everyones_evidence` at the level at which it is given."""
    return votes.counts * np.where(votes.gives_evidence, 1, _DISCOUNT)[:, None]
