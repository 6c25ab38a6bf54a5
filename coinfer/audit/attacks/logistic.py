"""Logistic regression on the probabilities and the loss, or on distances, scored out of fold."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from coinfer.audit.attacks.observed import Observed
from coinfer.audit.attacks.thresholds import loss
from coinfer.core.arrays import Floats, Integers

_FOLDS = 5
_MOST_COLUMNS = 100
# A defence turns small probabilities into zeros, whose loss would drown every other feature.
_LOWEST_LOG = -20.0


def logistic(observed: Observed) -> Floats | None:
    is_member = observed.is_member
    folds = (_by_class(observed) if observed.blocks is None else observed.blocks) % _FOLDS
    if min(len(np.unique(folds[side])) for side in (is_member, ~is_member)) < _FOLDS:
        return None
    features = _features(observed)
    features = (features - features.mean(0)) / (features.std(0) + 1e-9)
    model, split = LogisticRegression(solver="newton-cholesky"), PredefinedSplit(folds)
    scores = cross_val_predict(model, features, is_member, cv=split, method="decision_function")
    # Equal answers must tie, and not be ordered by the last bits of a sum.
    return np.asarray(scores).round(9)


def _features(observed: Observed) -> Floats:
    if observed.closeness is not None:
        return observed.closeness
    probabilities = observed.answer.probabilities
    columns = np.argsort(-probabilities.mean(0))[:_MOST_COLUMNS]
    return np.column_stack([probabilities[:, columns], loss(observed).clip(_LOWEST_LOG)])


def _by_class(observed: Observed) -> Integers:
    """Numbers that give each fold as many members as non-members of each class.

    Otherwise what a fold lacks is in surplus in the others, and the attack learns to be wrong.
    """
    classes = np.unique(observed.targets, axis=0, return_inverse=True)[1]
    numbers = np.empty(len(classes), np.int64)
    for side in (observed.is_member, ~observed.is_member):
        rows = np.flatnonzero(side)
        numbers[rows[np.argsort(classes[rows], kind="stable")]] = np.arange(len(rows))
    return numbers
