"""Each client is heard on a class as far as it knows that class."""

import numpy as np

from coinfer.aggregation.votes import Combined, Votes
from coinfer.core.arrays import Floats
from coinfer.errors import Unavailable


def class_scores(evidence: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The count-weighted mean of `evidence: [clients, images, classes]`, -inf for an unheld class.

    Returns it as [images, classes], and each client's share of each class as [clients, classes].
    """
    totals = counts.sum(0)
    shares = counts / np.where(totals > 0, totals, 1)
    return np.where(totals > 0, np.einsum("ck,cik->ik", shares, evidence), -np.inf), shares


def combined(rule: str, scores: Floats, shares: Floats) -> Combined:
    """From `scores: [images, classes]` and the clients' `shares: [clients, classes]`."""
    probabilities = np.exp(scores - scores.max(1, keepdims=True))
    probabilities /= probabilities.sum(1, keepdims=True)
    return Combined(rule, probabilities, shares @ probabilities.T)


def evidence(votes: Votes) -> Combined:
    """softmax over c of Σᵢ (nᵢc / n_c) · evidenceᵢ(c), among the clients that give evidence."""
    if not votes.gives_evidence.any():
        raise Unavailable(
            "the rule 'evidence' needs a client whose recipe gives evidence, such as turns; "
            "use the rule auto"
        )
    counts = votes.counts * votes.gives_evidence[:, None]
    return combined("evidence", *class_scores(votes.evidence, counts))
