"""The few statistics that a calibration needs, in NumPy alone, as an aggregator has no SciPy."""

import math
from collections.abc import Callable

import numpy as np

from coinfer.core.arrays import Floats, Integers

_STEPS, _SETTLED = 200, 1e-5
_FOLDS = 5


def binomial_tails(trials: int, chance: float) -> Floats:
    """[trials + 2]; the probability of at least k successes, for each k."""
    k = np.arange(1, trials + 1)
    steps = np.log((trials - k + 1) / k * chance / (1 - chance))
    masses = np.exp(trials * math.log1p(-chance) + np.r_[0, steps.cumsum()])
    return np.append(masses[::-1].cumsum()[::-1], 0)


def tolerance_rank(images: int, share: float, risk: float) -> int:
    """The largest k for which more than `share` of new images pass the k-th most extreme of
    `images` only at this risk. It is 0 if they are too few."""
    return int(np.sum(binomial_tails(images, share)[1:] >= 1 - risk))


def softmax(logits: Floats) -> Floats:
    odds: Floats = np.exp(logits - logits.max(1, keepdims=True))
    odds /= odds.sum(1, keepdims=True)
    return odds


def softmax_regression(
    inputs: Floats, offsets: Floats, targets: Integers, weights: Floats, penalty: float
) -> Floats:
    """[inputs + 1, classes]; what to add to `offsets: [images, classes]`. The last row is a bias.

    It minimises the log loss under `weights: [images]`, plus `penalty` times half the squared
    coefficients of the standardised `inputs: [images, inputs]`.
    """
    mean, spread = inputs.mean(0), inputs.std(0).clip(1e-6)
    x = np.column_stack([(inputs - mean) / spread, np.ones(len(inputs))])
    weighted, truths = x * weights[:, None], np.eye(offsets.shape[1])[targets]
    ridge = np.r_[np.full(len(mean), penalty), 1e-3][:, None]
    # Böhning's bound on the curvature gives steps that cannot overshoot, and momentum speeds them.
    step = np.linalg.inv(x.T @ weighted / 2 + np.diagflat(ridge))
    solution = ahead = np.zeros((x.shape[1], offsets.shape[1]))
    for done in range(_STEPS):
        gradient = weighted.T @ (softmax(offsets + x @ ahead) - truths) + ridge * ahead
        before, solution = solution, ahead - step @ gradient
        if np.abs(solution - before).max() < _SETTLED:
            break
        ahead = solution + done / (done + 3) * (solution - before)
    slopes = solution[:-1] / spread[:, None]
    return np.vstack([slopes, solution[-1] - mean @ slopes])


def out_of_fold(
    groups: Integers, predict: Callable[[Integers, Integers], Floats], folds: int = _FOLDS
) -> Floats:
    """`predict(rows to learn from, rows to predict)` for every row, from other groups' alone."""
    fold = np.unique(groups, return_inverse=True)[1] % folds
    if 2 * np.bincount(fold).max() > len(fold):
        # Most are of one group, of which `calibrate` warns.
        fold = np.arange(len(fold)) % folds
    asked = [np.flatnonzero(fold == each) for each in np.unique(fold)]
    parts = [predict(np.flatnonzero(fold != fold[rows[0]]), rows) for rows in asked]
    return np.concatenate(parts)[np.concatenate(asked).argsort()]
