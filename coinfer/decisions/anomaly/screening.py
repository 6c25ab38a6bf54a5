"""Whether a new or changed site would hide defects. The least distance wins, so one site can."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coinfer.core.arrays import Integers, Mask
from coinfer.core.labels import LabelSpace, listed
from coinfer.decisions.screening import is_beyond_noise, voices
from coinfer.strategies import Rule, Votes

_USUAL = (1, 0.95, 0.8)
"""An image stands out if it scores above such a quantile of the good ones. A threshold may be at
any of them, and a site that caps all distances just there hides every defect."""
_LEAST_LOSS = 0.1
"""Of those that stood out."""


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
    scores = [rule(votes).tensors["anomaly"] for votes in (before, after)]
    for usual in _USUAL:
        was, now = (~is_good & (own > np.quantile(own[is_good], usual)) for own in scores)
        if hidden := _hidden(was, now, np.array(truths), voices(groups)):
            return (
                f"with it, {now.sum()} tiles of the calibration's bad images stand out from the "
                f"good ones, and {was.sum()} without; it hides {listed(hidden)}"
            )
    return ""


def _hidden(was: Mask, now: Mask, truths: NDArray[np.str_], groups: Integers) -> list[str]:
    """The kinds of defect that stand out less often `now`, one by itself or all together."""
    kinds, lost, gained = np.unique(truths[was]).tolist(), was & ~now, now & ~was
    for names in [*([name] for name in kinds), kinds]:
        own = np.isin(truths, names)
        is_much = lost[own].sum() - gained[own].sum() > _LEAST_LOSS * was[own].sum()
        if is_much and is_beyond_noise(lost & own, gained & own, groups, len(_USUAL)):
            return [name for name in names if name in truths[lost]]
    return []
