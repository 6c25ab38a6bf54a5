"""Attacks that know how hard each image is, from reference models that never saw it."""

import numpy as np

from coinfer.audit.attacks.observed import Observed
from coinfer.audit.metrics import auc
from coinfer.core.arrays import Floats, Mask

_RMIA_A = 0.3
_GAMMAS = (1.0, 1.25, 1.5, 2.0)
_LARGEST_LOGIT = 30.0


def _logit(true: Floats, rest: Floats) -> Floats:
    logits: Floats = np.log(true / rest).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    return logits


def lira(observed: Observed) -> Floats | None:
    """Offline LiRA (Carlini et al.), with one deviation shared by all images."""
    if observed.references is None:
        return None
    unseen = ~observed.references.saw
    logits = _logit(observed.references.true, observed.references.rest)
    expected = logits.mean(0, where=unseen)
    deviation = (logits - expected).std(where=unseen) or 1.0
    scores: Floats = (_logit(*observed.true_and_rest) - expected) / deviation
    return scores


def rmia_scores(true: Floats, p_out: Floats, gamma: float) -> Floats:
    """[images]: the share of images z with r / r(z) ≥ γ. The judged images are the population."""
    ratios = true / (((1 + _RMIA_A) * p_out + 1 - _RMIA_A) / 2)
    return np.searchsorted(np.sort(ratios), ratios / gamma, "right") / len(ratios)


def choose_gamma(true: Floats, saw: Mask) -> float:
    """The γ with which the other references best attack the first: [references, images] each."""
    usable = ~saw[1:].all(0)
    members, others = saw[0, usable], ~saw[0, usable]
    if not (members.any() and others.any()):
        # γ = 1 keeps the whole order of the ratios, and a larger one can only merge neighbours.
        return 1.0
    p_out = true[1:, usable].mean(0, where=~saw[1:, usable])
    tries = {gamma: rmia_scores(true[0, usable], p_out, gamma) for gamma in _GAMMAS}
    return max(tries, key=lambda gamma: auc(tries[gamma][members], tries[gamma][others]))


def rmia(observed: Observed) -> Floats | None:
    """Offline RMIA (Zarifzadeh et al.)."""
    if observed.references is None:
        return None
    true, saw = observed.references.true, observed.references.saw
    return rmia_scores(observed.true_and_rest[0], true.mean(0, where=~saw), choose_gamma(true, saw))
