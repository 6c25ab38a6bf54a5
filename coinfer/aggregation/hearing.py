"""How the rule `blend` hears each client. It depends on who answered, and on no image.

The constants were chosen on CIFAR-10 clients' held-out images.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from coinfer.aggregation.groups import class_groups, client_groups
from coinfer.aggregation.votes import Votes
from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.learning.recipes import RECIPES

# How firmly a client's level is held at zero.
_ANCHOR = 0.2
_STAND_IN_ANCHOR = 0.03
_CALIBRATED_ANCHOR = 10.0
# A client with one class has only the turn to get right, so strangers cost it less evidence.
_ONE_CLASS_SCALE = 1.9
_FEW_IMAGES = 100
# A defence puts a floor under evidence, and a rare class must not be lifted from it to the top.
_MOST_LIFT = 1.5

_TRUST = {name: recipe.trust for name, recipe in RECIPES.items()}
_CALIBRATED = {name for name, recipe in RECIPES.items() if recipe.calibrated}


@dataclass(frozen=True)
class Hearing:
    shares: Floats
    """[clients, classes]; each client's say on each class."""
    scales: Floats
    """[clients]; multiplies its evidence."""
    bias: Floats
    """[clients, classes]; is then taken from it."""
    anchors: Floats
    """[clients]"""
    groups: list[Integers]
    """The classes of each group of clients that share none with the others."""


def calibrated(votes: Votes) -> Mask:
    """[clients]; whose evidence is on the common scale as it comes."""
    return votes.gives_evidence & [voter.recipe in _CALIBRATED for voter in votes.voters]


def hearing_of(votes: Votes) -> Hearing:
    trust = [_TRUST.get(voter.recipe, 1.0) for voter in votes.voters]
    table = np.column_stack([trust, votes.gives_evidence, calibrated(votes), votes.counts])
    return _hearing(table.tobytes(), len(table))


@lru_cache(4)
def _hearing(table: bytes, clients: int) -> Hearing:
    columns = np.frombuffer(table).reshape(clients, -1)
    trust, (gives_evidence, as_given), counts = columns[:, :1], columns.T[1:3] > 0, columns[:, 3:]
    enough = np.minimum(1, counts.sum(1, keepdims=True) / _FEW_IMAGES)
    counts = counts * enough**2
    # A strong recipe on a handful of images is not yet a strong model.
    groups, trusted = client_groups(counts), counts * np.minimum(trust, trust**enough)
    one_class = gives_evidence & ~as_given & (np.count_nonzero(counts, axis=1) == 1)
    return Hearing(
        shares=trusted / np.where(counts.any(0), trusted.sum(0), 1),
        scales=np.where(one_class, _ONE_CLASS_SCALE, 1),
        bias=_bias(trusted, groups) * ~as_given[:, None],
        anchors=np.select(
            [as_given, gives_evidence], [_CALIBRATED_ANCHOR, _ANCHOR], _STAND_IN_ANCHOR
        ),
        groups=class_groups(counts, groups),
    )


def _bias(counts: Floats, groups: Integers) -> Floats:
    """[clients, classes]; how far a client leans to a class merely for having more of it.

    Where a group's clients have the same mix of classes, queries probably have it too, and it is
    no bias. So it counts as far as their mixes differ, by total variation distance.
    """
    mixes = counts / counts.sum(1, keepdims=True)
    fellows = (groups[:, None] == groups) * counts.sum(1)
    fellows /= fellows.sum(1, keepdims=True)
    difference = fellows @ np.abs(mixes - fellows @ mixes).sum(1, keepdims=True) / 2
    logs = np.log(np.where(counts > 0, mixes, 1))
    bias: Floats = difference * (logs - (mixes * logs).sum(1, keepdims=True))
    return bias.clip(-_MOST_LIFT)
