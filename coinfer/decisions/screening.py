"""Whether a new or changed site would make the answers worse, by a calibration's images."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.labels import LabelSpace, listed
from coinfer.decisions.numerics import binomial_tails
from coinfer.decisions.observations import held_positions
from coinfer.strategies import Rule, Votes

SIGNIFICANCE = 0.005
_LEAST_LOSS = 0.02
"""Of all images. An honest site with few or unusual images may cost less than this."""
_MOST_COMPARED, _LEAST_IMAGES = 20, 10
_LEAST_GROUPS, _LEAST_TO_LEARN = 40, 30
_REVERSED, _GUESSING, _KNOWING = 0.3, 0.7, 0.8
"""Of the AUC with which a site tells two of its classes apart."""
_MOST_TAKEN = 0.2
"""Of the right answers, by classes of which the calibration has no image."""


def mislabelling(
    rule: Rule, alone: Votes, present: Votes | None, truths: Sequence[str], groups: Integers
) -> str:
    """What the answers of a site `alone` show to be wrong with its labels, or "".

    This finds a fault that harms only images like the site's own, which the calibration may lack.
    `present` are the answers of the network as it is.
    """
    (model,), space, groups = alone.cohort.models, LabelSpace(truths), voices(groups)
    targets, columns = space.positions(truths), space.positions(model.labels)
    largest = [c for c in np.argsort(model.counts)[::-1] if model.counts[c] >= _LEAST_IMAGES]
    sizes = {c: len(np.unique(groups[targets == columns[c]])) for c in largest[:_MOST_COMPARED]}
    pairs = list(combinations([c for c, size in sizes.items() if size >= _LEAST_IMAGES], 2))
    if not pairs:
        return ""

    def aucs(probabilities: Floats, own: Integers) -> Floats:
        """For each pair, from `probabilities` in whose columns `own` the site's labels are."""
        logs = np.log(probabilities.clip(1e-30))[:, own] * (own >= 0)
        odds = ((logs[:, a] - logs[:, b], a, b) for a, b in pairs)
        return np.array(
            [_auc(x[targets == columns[a]], x[targets == columns[b]]) for x, a, b in odds]
        )

    found = aucs(alone.answers[0].probabilities, np.arange(len(columns)))
    errors = np.sqrt([(sizes[a] + sizes[b] + 1) / (12 * sizes[a] * sizes[b]) for a, b in pairs])
    if (is_reversed := found < np.minimum(_REVERSED, 0.5 - 4 * errors)).any():
        first, second = pairs[np.where(is_reversed, found, 1).argmin()]
        return f"it takes {model.labels[first]!r} and {model.labels[second]!r} for each other"
    # A network may be trained too briefly to know anything, but an exact head with enough
    # images cannot.
    weights = [
        min(model.counts[a], model.counts[b]) >= _LEAST_TO_LEARN for a, b in pairs
    ] / errors**2
    if present and model.encoder and not model.privacy and weights.any():
        usual = aucs(rule(present).probabilities, held_positions(present.cohort, model.labels))
        own, others = np.average([found, usual], 1, weights)
        if own + 2 / math.sqrt(weights.max()) < _GUESSING and others > _KNOWING:
            names = [model.labels[c] for c in dict.fromkeys(np.ravel(pairs).tolist())]
            return f"it tells {listed(names)} apart hardly better than by chance, and others can"
    return ""


def voices(groups: Integers) -> Integers:
    """With a few lots no test could ever object, so each image then speaks for itself."""
    return groups if len(np.unique(groups)) >= _LEAST_GROUPS else np.arange(len(groups))


def _auc(high: Floats, low: Floats) -> float:
    low = np.sort(low)
    below = np.searchsorted(low, high, "left") + np.searchsorted(low, high, "right")
    return float(below.mean() / (2 * len(low)))


def harm(rule: Rule, before: Votes, after: Votes, truths: Sequence[str], groups: Integers) -> str:
    """How the answers are worse `after` a site has joined than `before`, or ""."""
    space, groups = LabelSpace(truths), voices(groups)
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
    is_worse = losses.sum() >= _LEAST_LOSS * len(targets) and is_beyond_noise(lost, gained, groups)
    # A rare class can be lost whole at little cost to the total.
    for label in np.flatnonzero(2 * losses > np.bincount(targets, was, len(losses))):
        is_worse |= is_beyond_noise(lost & (targets == label), gained, groups, len(losses))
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


def is_beyond_noise(against: Mask, favouring: Mask, groups: Integers, tests: int = 1) -> bool:
    """The sign test, in which the images of one patient or lot have one voice."""
    leads = np.bincount(np.unique(groups, return_inverse=True)[1], 1.0 * against - favouring)
    chance = binomial_tails(int(np.count_nonzero(leads)), 0.5)[np.sum(leads > 0)]
    return bool(chance * tests < SIGNIFICANCE)
