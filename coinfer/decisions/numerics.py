"""The few statistics that a calibration needs, in NumPy alone, as an aggregator has no SciPy."""

import math
from collections.abc import Callable

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask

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


def student_quantile(share: float, freedom: int) -> float:
    """The value that Student's t passes with this probability, which is under a half."""
    angles = np.linspace(0, math.pi / 2, 20_001)
    masses = (np.cos(angles) ** (freedom - 1)).cumsum()
    return math.sqrt(freedom) * math.tan(np.interp((1 - 2 * share) * masses[-1], masses, angles))


def sigmoid(logits: Floats) -> Floats:
    probabilities: Floats = 1 / (1 + np.exp(-logits.clip(-60, 60)))
    return probabilities


def log_odds(probabilities: Floats) -> Floats:
    inside = probabilities.astype(np.float64).clip(1e-30, 1 - 1e-7)
    logits: Floats = np.log(inside / (1 - inside))
    return logits


def platt_scaling(
    logits: Floats, is_positive: Mask, counts: Floats | None = None
) -> tuple[float, float]:
    """The slope and bias of a logistic regression, on Platt's smoothed targets.

    A few positives tell the slope poorly, so it is drawn toward 1 for each deviation of the logits.
    With `counts`, each logit stands for so many images.
    """
    counts = np.ones(len(logits)) if counts is None else counts
    positives, negatives = counts[is_positive].sum(), counts[~is_positive].sum()
    targets = np.where(is_positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    mean = np.average(logits, weights=counts)
    spread = max(math.sqrt(np.average((logits - mean) ** 2, weights=counts)), 1e-3)
    x, ridge = (
        np.column_stack([(logits - mean) / spread, np.ones(len(logits))]),
        np.diag([0.3, 1e-6]),
    )
    start = solution = np.array([1.0, log_odds(np.average(targets, weights=counts))])
    for _ in range(_STEPS):
        fitted = sigmoid(x @ solution)
        curvature = (x.T * counts * fitted * (1 - fitted)) @ x + ridge
        gradient = x.T @ (counts * (fitted - targets)) + ridge @ (solution - start)
        step = np.linalg.solve(curvature, gradient)
        solution = solution - step / max(1, np.abs(step).max())
        if np.abs(step).max() < _SETTLED:
            break
    slope = max(solution[0], 0.05) / spread
    return float(slope), float(solution[1] - slope * mean)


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
