"""Whether a new or changed site would make some finding harder to tell."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.findings import marks_of
from coinfer.core.labels import listed
from coinfer.decisions.screening import SIGNIFICANCE, voices
from coinfer.strategies import Rule, Votes

_LEAST_IMAGES, _LEAST_TO_LEARN = 10, 30
_LEAST_LOSS = 0.03
_REVERSED, _GUESSING, _KNOWING = 0.35, 0.6, 0.8
"""These four are of a finding's AUC."""


def _placements(scores: Floats, is_positive: Mask) -> Floats:
    """The share of the other side that each image is rightly ranked against. The AUC is a mean."""
    placements = np.empty(len(scores))
    for side, sign in [(is_positive, 1), (~is_positive, -1)]:
        own, others = sign * scores[side], np.sort(sign * scores[~side])
        below = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
        placements[side] = below / (2 * len(others))
    return placements


def _estimate(placements: Floats, is_positive: Mask, groups: Integers) -> tuple[float, float]:
    """An AUC, or the difference of two, with DeLong's error over groups."""
    value, sizes = float(placements[is_positive].mean()), np.bincount(is_positive)
    parts = np.bincount(
        np.unique(groups, return_inverse=True)[1], (placements - value) / sizes[1 * is_positive]
    )
    return value, math.sqrt(np.square(parts).sum() + 0.25 / sizes.min() ** 2)


def _compared(
    rule: Rule, first: Votes, second: Votes | None, truths: Sequence[str], groups: Integers
) -> Iterator[tuple[int, float, float, float, float]]:
    """For each finding of `first` that has enough images: its column, its AUC and that one's
    error, and what `second` gains on it, with that one's error. It gains nothing if it lacks it."""
    columns: Integers
    own, groups = rule(first).probabilities, voices(groups)
    theirs, columns = own, np.arange(len(first.labels))
    if second:
        theirs, columns = (
            rule(second).probabilities,
            second.cohort.label_space.positions(first.labels),
        )
    for column, marks in enumerate(marks_of(truths, first.cohort.label_space).T):
        is_positive, known = marks[marks >= 0] > 0, groups[marks >= 0]
        if min(len(np.unique(known[is_positive == side])) for side in (0, 1)) >= _LEAST_IMAGES:
            other = theirs[:, columns[column]] if columns[column] >= 0 else own[:, column]
            before, after = (
                _placements(x[marks >= 0], is_positive) for x in (own[:, column], other)
            )
            yield (
                column,
                *_estimate(before, is_positive, known),
                *_estimate(after - before, is_positive, known),
            )


def _margin(votes: Votes) -> float:
    return NormalDist().inv_cdf(1 - SIGNIFICANCE / len(votes.labels))


def mislabelling(
    rule: Rule, alone: Votes, present: Votes | None, truths: Sequence[str], groups: Integers
) -> str:
    """What the answers of a site `alone` show to be wrong with its labels, or ""."""
    (model,), margin, guessed = alone.cohort.models, _margin(alone), []
    for column, auc, error, gain, gain_error in _compared(rule, alone, present, truths, groups):
        name, count = alone.labels[column], int(alone.cohort.by_class(alone.cohort.counts)[column])
        if min(count, model.images - count) < _LEAST_IMAGES:
            continue
        if auc < min(_REVERSED, 0.5 - margin * error):
            return f"it ranks the images that have {name!r} below those that do not"
        is_behind = auc < _GUESSING and auc + gain > _KNOWING and gain > margin * gain_error
        if is_behind and count >= _LEAST_TO_LEARN and not model.privacy:
            guessed.append(name)
    return f"it tells {listed(guessed)} hardly better than by chance, and others can" * bool(
        guessed
    )


def harm(rule: Rule, before: Votes, after: Votes, truths: Sequence[str], groups: Integers) -> str:
    """How the answers are worse `after` a site has joined than `before`, or ""."""
    worse = [
        f"{before.labels[column]!r} from {auc:.2f} to {auc + gain:.2f}"
        for column, auc, _, gain, error in _compared(rule, before, after, truths, groups)
        if -gain > max(_LEAST_LOSS, _margin(before) * error)
    ]
    return f"it takes the AUC of {', and of '.join(worse[:3])}" * bool(worse)
