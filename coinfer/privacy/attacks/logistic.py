"""Logistic regression on the probabilities and the loss, scored out of fold."""

import numpy as np

from coinfer.core.arrays import Floats, Mask
from coinfer.privacy.attacks.observed import Observed
from coinfer.privacy.attacks.thresholds import loss

_FOLDS = 5
_MOST_COLUMNS = 100
# A defence turns small probabilities into zeros, whose loss would drown every other feature.
_LOWEST_LOG = -20.0


def fit(features: Floats, is_member: Mask) -> Floats:
    """Weights for `features: [images, features]`, by Newton's method with a ridge penalty of 1."""
    weights = np.zeros(features.shape[1])
    for _ in range(25):
        chance = (1 + np.tanh(features @ weights / 2)) / 2
        curvature = (features.T * (chance * (1 - chance))) @ features + np.eye(len(weights))
        step = np.linalg.solve(curvature, features.T @ (is_member - chance) - weights)
        weights += step
        if np.abs(step).max() < 1e-6:
            break
    return weights


def logistic(observed: Observed) -> Floats:
    probabilities, is_member = observed.answer.probabilities, observed.is_member
    columns = np.argsort(-probabilities.mean(0))[:_MOST_COLUMNS]
    features = np.column_stack([probabilities[:, columns], loss(observed).clip(_LOWEST_LOG)])
    features = (features - features.mean(0)) / (features.std(0) + 1e-9)
    features = np.column_stack([features, np.ones(len(features))])
    # Each fold has as many members as non-members of each class. Otherwise what a fold lacks is
    # in surplus in the others, and the attack would learn to be wrong.
    folds = np.empty(len(features), np.int64)
    for side in (is_member, ~is_member):
        rows = np.flatnonzero(side)
        folds[rows[np.argsort(observed.targets[rows], kind="stable")]] = np.arange(len(rows))
    folds %= _FOLDS
    scores = np.empty(len(features))
    for fold in range(_FOLDS):
        held = folds == fold
        scores[held] = features[held] @ fit(features[~held], is_member[~held])
    # Equal answers must tie, and not be ordered by the last bits of a sum.
    return scores.round(9)
