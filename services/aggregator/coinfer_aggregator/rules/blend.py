"""The evidence rule for a network in which some clients, or all, give only probabilities."""

import numpy as np

from coinfer.arrays import Floats
from coinfer_aggregator.rules.evidence import pool_evidence
from coinfer_aggregator.rules.votes import Combined, Votes

# A client without evidence is as sure of strangers as of its own images. So its best answer ranks
# below an image that another client recognises, and its images count for less.
_HANDICAP = 1.5
_TRUST = 0.1
# Rounded or label-only answers hold zeros, and one client's zero must not veto a class.
_LEAST_PROBABILITY = 0.01


def blended(votes: Votes) -> tuple[Floats, Floats]:
    """Evidence [clients, images, classes] for every client, and counts [clients, classes]."""
    if votes.gives_evidence.all():
        return votes.evidence, votes.counts
    claimed = votes.probabilities * votes.confidence[:, :, None]
    guessed = np.log(claimed + _LEAST_PROBABILITY) - _HANDICAP
    evidence = np.where(votes.gives_evidence[:, None, None], votes.evidence, guessed)
    return evidence, votes.counts * np.where(votes.gives_evidence, 1, _TRUST)[:, None]


def blend(votes: Votes) -> Combined:
    """Like `evidence`, with log(confidence × probability) standing in where a client has none."""
    return pool_evidence("blend", *blended(votes))
