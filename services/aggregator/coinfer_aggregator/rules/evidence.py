"""Each client is heard on a class as far as it knows that class."""

import numpy as np

from coinfer.errors import InvalidInput
from coinfer_aggregator.rules.votes import Combined, Votes


def evidence(votes: Votes) -> Combined:
    """softmax over c of Σᵢ (nᵢc / n_c) · evidenceᵢ(c), among the clients that give evidence."""
    if not votes.gives_evidence.any():
        raise InvalidInput(
            "the rule 'evidence' needs a client whose recipe gives evidence, such as turns; "
            "use the rule auto"
        )
    counts = votes.counts * votes.gives_evidence[:, None]
    totals = counts.sum(0)
    shares = counts / np.maximum(totals, 1)
    scores = np.where(totals > 0, np.einsum("ck,cik->ik", shares, votes.evidence), -np.inf)
    probabilities = np.exp(scores - scores.max(1, keepdims=True))
    probabilities /= probabilities.sum(1, keepdims=True)
    return Combined("evidence", probabilities, shares @ probabilities.T)
