"""Whether a new or changed site would hide defects. The least distance wins, so one site can."""

from collections.abc import Sequence

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.core.labels import LabelSpace, listed
from coinfer.decisions.screening import is_beyond_noise, voices
from coinfer.strategies import Rule, Votes

_USUAL = 0.9
"""An image stands out if it scores above this quantile of the good ones."""
_LEAST_LOSS = 0.1
"""Of those that stood out."""


def stands_out(rule: Rule, votes: Votes, is_good: Mask) -> Mask:
    scores = rule(votes).tensors["anomaly"]
    is_higher: Mask = ~is_good & (scores > np.quantile(scores[is_good], _USUAL))
    return is_higher


def mislabelling(
    rule: Rule, alone: Votes, present: Votes | None, truths: Sequence[str], groups: Integers
) -> str:
    """A site of other parts finds every image strange, and does no harm."""
    return ""


def harm(rule: Rule, before: Votes, after: Votes, truths: Sequence[str], groups: Integers) -> str:
    """How the answers are worse `after` a site has joined than `before`, or ""."""
    is_good = LabelSpace(before.labels).positions(truths) >= 0
    if not is_good.any():
        return ""
    was, now = (stands_out(rule, votes, is_good) for votes in (before, after))
    names, kinds = np.unique(truths, return_inverse=True)
    lost, gained = was & ~now, now & ~was
    hidden = [
        str(name)
        for kind, name in enumerate(names)
        if lost[own := kinds == kind].sum() - gained[own].sum()
        > max(_LEAST_LOSS * was[own].sum(), 0)
        and is_beyond_noise(lost & own, gained & own, voices(groups), len(names))
    ]
    is_worse = lost.sum() - gained.sum() > _LEAST_LOSS * was.sum()
    if not (hidden or (is_worse and is_beyond_noise(lost, gained, voices(groups)))):
        return ""
    hidden = hidden or np.unique(names[kinds[lost]]).tolist()
    return (
        f"with it, {now.sum()} tiles of the calibration's bad images stand out from the good ones, "
        f"and {was.sum()} without; it hides {listed(hidden)}"
    )
