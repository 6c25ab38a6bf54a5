"""One ranking of all classes from the clients' rankings of their own.

A client compares its own classes well, but judges poorly whether an image is one of them: that
moves all of its evidence up or down together. So its evidence is read as the classes' true scores
plus a level of its own, and both are fitted to each image by weighted least squares. Clients that
share a class tie their levels together, as players in a league are ranked through common opponents.

The constants were chosen on CIFAR-10 clients' held-out images.
"""

import numpy as np

from coinfer.arrays import Floats, Mask
from coinfer.learning.recipes import RECIPES
from coinfer_aggregator.rules.evidence import class_scores, combined
from coinfer_aggregator.rules.groups import regrouped
from coinfer_aggregator.rules.stand_in import everyones_evidence
from coinfer_aggregator.rules.votes import Combined, Votes

# How firmly a level is held at zero.
_ANCHOR = 0.2
_STAND_IN_ANCHOR = 0.03
_CALIBRATED_ANCHOR = 10.0
# A client with one class has only the turn to get right, so strangers cost it less evidence.
_ONE_CLASS_SCALE = 1.9
_FEW_IMAGES = 200

_TRUST = {name: recipe.trust for name, recipe in RECIPES.items()}
_CALIBRATED = {name for name, recipe in RECIPES.items() if recipe.calibrated}


def calibrated(votes: Votes) -> Mask:
    """[clients]; whose evidence is on the common scale as it comes."""
    return votes.gives_evidence & [voter.recipe in _CALIBRATED for voter in votes.voters]


def _trusted_counts(votes: Votes) -> Floats:
    """[clients, classes]. A weak recipe counts for less, and so does a model of few images."""
    trust = [_TRUST.get(voter.recipe, 1.0) for voter in votes.voters]
    maturity = np.minimum(1, votes.counts.sum(1) / _FEW_IMAGES)
    counts: Floats = votes.counts * (trust * maturity)[:, None]
    return counts


def _bias(counts: Floats) -> Floats:
    """[clients, classes]; how far a client leans to a class merely for having more of it.

    Where all clients have the same mix of classes, queries probably have it too, and it is no
    bias. So it counts as far as the mixes differ, by their total variation distance.
    """
    sizes = counts.sum(1, keepdims=True)
    difference = np.abs(counts - sizes * counts.sum(0) / sizes.sum()).sum() / (2 * sizes.sum())
    bias: Floats = difference * np.log(np.where(counts > 0, counts / sizes, 1))
    return bias


def _levelled(evidence: Floats, counts: Floats, anchors: Floats) -> Floats:
    """The scores s that, with levels b, minimise Σᵢc shareᵢc ((eᵢc − s_c − bᵢ)² + anchorᵢ bᵢ²)."""
    scores, shares = class_scores(evidence, counts)
    # With the scores eliminated, one equation is left for each client.
    ties = np.diag((1 + anchors) * shares.sum(1)) - shares @ shares.T
    leads = np.einsum("ck,cik->ci", shares, evidence - np.where(shares.any(0), scores, 0))
    levelled: Floats = scores - np.linalg.solve(ties, leads).T @ shares
    return levelled


def blend(votes: Votes) -> Combined:
    counts = _trusted_counts(votes)
    as_given = calibrated(votes)
    one_class = votes.gives_evidence & ~as_given & (np.count_nonzero(counts, axis=1) == 1)
    evidence = everyones_evidence(votes) * np.where(one_class, _ONE_CLASS_SCALE, 1)[:, None, None]
    anchors = np.where(votes.gives_evidence, _ANCHOR, _STAND_IN_ANCHOR)
    anchors[as_given] = _CALIBRATED_ANCHOR
    bias = _bias(counts) * ~as_given[:, None]
    scores = _levelled(evidence - bias[:, None], counts, anchors)
    familiar, shares = class_scores(evidence, counts)
    return combined("blend", regrouped(scores, familiar, votes.counts), shares)
