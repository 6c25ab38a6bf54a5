"""One ranking of all classes from the clients' rankings of their own.

A client compares its own classes well, but judges poorly whether an image is one of them: that
moves all of its evidence up or down together. So its evidence is read as the classes' true scores
plus a level of its own, and both are fitted to each image by weighted least squares. Clients that
share a class tie their levels together, as a league ranks players through common opponents.
"""

import numpy as np

from coinfer.aggregation.evidence import combined
from coinfer.aggregation.hearing import hearing_of
from coinfer.aggregation.stand_in import everyones_evidence
from coinfer.aggregation.votes import Combined, Votes
from coinfer.core.arrays import Floats


def _levelled(evidence: Floats, shares: Floats, anchors: Floats) -> Floats:
    """The scores s that, with levels b, minimise Σᵢc shareᵢc ((eᵢc − s_c − bᵢ)² + anchorᵢ bᵢ²)."""
    pooled = np.einsum("ck,cik->ik", shares, evidence)
    # With the scores eliminated, one equation is left for each client.
    ties = np.diag((1 + anchors) * shares.sum(1)) - shares @ shares.T
    leads = np.einsum("ck,cik->ci", shares, evidence - pooled)
    scores: Floats = pooled - np.linalg.solve(ties, leads).T @ shares
    return scores


def blend(votes: Votes) -> Combined:
    hearing = hearing_of(votes)
    evidence = everyones_evidence(votes) * hearing.scales[:, None, None]
    levelled = _levelled(evidence - hearing.bias[:, None], hearing.shares, hearing.anchors)
    # Those scores compare classes only within a group. Between groups, better recognition wins.
    familiar = np.einsum("ck,cik->ik", hearing.shares, evidence)
    scores = np.full_like(levelled, -np.inf)
    for classes in hearing.groups:
        own = levelled[:, classes]
        scores[:, classes] = own + (familiar[:, classes].max(1) - own.max(1))[:, None]
    return combined("blend", scores, hearing.shares)
