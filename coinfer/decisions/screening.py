"""Whether a new or changed site would make the answers worse, by a calibration's images."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.labels import LabelSpace, listed
from coinfer.core.spec import ModelSpec
from coinfer.decisions.numerics import binomial_tails
from coinfer.decisions.observations import held_positions
from coinfer.strategies import Rule, Votes

_SIGNIFICANCE = 0.005
_LEAST_LOSS = 0.02
"""Of all images. An honest site with few or unusual images may cost less than this."""
_MOST_COMPARED, _LEAST_IMAGES = 20, 10
_REVERSED, _GUESSING = 0.3, 0.7
"""Of the AUC with which a site tells two of its classes apart."""
_MOST_TAKEN = 0.2
"""Of the right answers, by classes of which the calibration has no image."""


def mislabelling(model: ModelSpec, alone: Answer, truths: Sequence[str], groups: Integers) -> str:
    """What a site's own answers show to be wrong with its labels, or "".

    This finds a fault that harms only images like the site's own, which the calibration may lack.
    """
    space, order = LabelSpace(model.labels), np.argsort(model.counts)[::-1][:_MOST_COMPARED]
    columns, own = space.positions(truths), space.positions(model.labels)
    logs, pairs = np.log(alone.probabilities.clip(1e-30)), []
    for first, second in combinations([c for c in order if model.counts[c] >= _LEAST_IMAGES], 2):
        sides = [columns == own[column] for column in (first, second)]
        sizes = [len(np.unique(groups[side])) for side in sides]
        if min(sizes) >= _LEAST_IMAGES:
            odds = logs[:, first] - logs[:, second]
            error = math.sqrt((sum(sizes) + 1) / (12 * math.prod(sizes)))
            pairs.append((_auc(odds[sides[0]], odds[sides[1]]), error, first, second))
    if reversed_pairs := [pair for pair in pairs if pair[0] < min(_REVERSED, 0.5 - 4 * pair[1])]:
        names = (model.labels[column] for column in min(reversed_pairs)[2:])
        return "it takes {!r} and {!r} for each other".format(*names)
    # A network may be trained too briefly to know anything, but an exact head cannot.
    if pairs and model.encoder and not model.privacy:
        aucs, errors = np.array([pair[:2] for pair in pairs]).T
        if np.average(aucs, weights=errors**-2) + 2 * errors.min() < _GUESSING:
            compared = dict.fromkeys(model.labels[c] for pair in pairs for c in pair[2:])
            return f"it tells {listed([*compared])} apart hardly better than by chance"
    return ""


def _auc(high: Floats, low: Floats) -> float:
    low = np.sort(low)
    below = np.searchsorted(low, high, "left") + np.searchsorted(low, high, "right")
    return float(below.mean() / (2 * len(low)))


def harm(rule: Rule, before: Votes, after: Votes, truths: Sequence[str], groups: Integers) -> str:
    """How the answers are worse `after` a site has joined than `before`, or ""."""
    space = LabelSpace(truths)
    targets = space.positions(truths)
    was = _guesses(rule(before).probabilities, space.positions(before.labels)) == targets
    probabilities, columns = rule(after).probabilities, space.positions(after.labels)
    right = _guesses(probabilities, columns) == targets
    likeliest = probabilities.argmax(1)
    is_new = (columns < 0) & (held_positions(before.cohort, after.labels) < 0)
    if (taken := was & is_new[likeliest]).sum() > _MOST_TAKEN * max(was.sum(), 20):
        names = [after.labels[column] for column in np.unique(likeliest[taken])]
        return f"it takes {taken.sum()} of {was.sum()} right answers for its own {listed(names)}"
    lost, gained = was & ~right, right & ~was
    losses = np.bincount(targets, lost, len(space.labels)) - np.bincount(
        targets, gained, len(space.labels)
    )
    is_worse = losses.sum() >= _LEAST_LOSS * len(targets) and _is_beyond_noise(lost, gained, groups)
    # A rare class can be lost whole at little cost to the total.
    for label in np.flatnonzero(2 * losses > np.bincount(targets, was, len(losses))):
        is_worse |= _is_beyond_noise(lost & (targets == label), gained, groups, len(losses))
    if not is_worse:
        return ""
    worst = [
        space.labels[c] for c in np.argsort(-losses, kind="stable") if 3 * losses[c] >= losses.max()
    ]
    return (
        f"with it, {right.mean():.1%} of the calibration's images are labelled right, and "
        f"{was.mean():.1%} without; it does most harm to {listed(worst)}"
    )


def _guesses(probabilities: Floats, columns: Integers) -> Integers:
    """The likeliest of the classes that the calibration has, as `columns` numbers them, or -1."""
    guesses: Integers = columns[np.where(columns >= 0, probabilities, -1).argmax(1)]
    return guesses


def _is_beyond_noise(against: Mask, favouring: Mask, groups: Integers, tests: int = 1) -> bool:
    """The sign test, in which the images of one patient or lot have one voice."""
    leads = np.bincount(np.unique(groups, return_inverse=True)[1], 1.0 * against - favouring)
    chance = binomial_tails(int(np.count_nonzero(leads)), 0.5)[np.sum(leads > 0)]
    return bool(chance * tests < _SIGNIFICANCE)
