"""Fitting the rule `learned`, and testing whether it beats `auto`. No aggregator loads this."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.stats import binomtest
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, KFold
from sklearn.neural_network import MLPClassifier

from coinfer.core.arrays import Floats, Integers
from coinfer.errors import InvalidInput
from coinfer.strategies import AUTO
from coinfer.strategies.voting.learned import Examples, Learned, Validation

_HIDDEN = 120
_BATCH = 16
_EPOCHS = 20
_RATE = 5e-5
# What 20 epochs come to on the paper's 10,000 images. Fewer images get fewer and larger steps.
_PAPERS_STEPS = 12_500
_LEAST_STEPS = 300
_UNSEEN_LOGIT = -30.0

_LEAST_IMAGES = 20
_FOLDS = 5
_SIGNIFICANCE = 0.05


def fit(examples: Examples, seed: int = 0) -> Learned:
    """Fit on all examples, with no validation."""
    votes, targets = examples.known()
    cohort, classes = votes.cohort, len(votes.labels)
    steps_an_epoch = math.ceil(len(targets) / _BATCH)
    epochs = max(_EPOCHS, math.ceil(_LEAST_STEPS / steps_an_epoch))
    mlp = MLPClassifier(
        (_HIDDEN,),
        alpha=0,
        batch_size=min(_BATCH, len(targets)),
        learning_rate_init=_RATE * max(1, _PAPERS_STEPS / (epochs * steps_an_epoch)),
        max_iter=epochs,
        n_iter_no_change=epochs,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # In float32, the moments of idle weights fall into the slow subnormal range.
        mlp.fit(votes.probabilities.astype(np.float64), targets)
    hidden = np.zeros((len(cohort) * classes + 1, _HIDDEN), np.float32)
    hidden[cohort.owners * classes + cohort.columns], hidden[-1] = mlp.coefs_[0], mlp.intercepts_[0]
    output = np.zeros((_HIDDEN + 1, classes), np.float32)
    output[-1] = _UNSEEN_LOGIT
    output[-1, mlp.classes_] = 0
    if len(mlp.classes_) > 1:
        # For two classes scikit-learn has one output, the logit of the second.
        output[:, mlp.classes_[-mlp.n_outputs_ :]] = np.vstack([mlp.coefs_[1], mlp.intercepts_[1]])
    return Learned(examples, hidden, output)


def fit_and_validate(
    examples: Examples,
    progress: Callable[[float], None] = lambda done: None,
    groups: Integers | None = None,
) -> tuple[Learned, Validation, Floats]:
    """`auto` takes the result only if cross-validation shows a gain that is beyond noise.

    The probabilities, [known images, classes], are each from a fit that did not see the image,
    nor another that is equal in `groups: [images]`.
    """
    votes, targets = examples.known()
    if len(targets) < _LEAST_IMAGES:
        raise InvalidInput(
            f"only {len(targets)} images have a label that the network knows; "
            f"give at least {_LEAST_IMAGES}"
        )
    unseen = np.zeros((len(targets), len(votes.labels)), np.float32)
    folds = KFold(_FOLDS, shuffle=True, random_state=0).split(unseen)
    if groups is not None:
        groups = groups[votes.cohort.label_space.positions(examples.truths) >= 0]
        if 1 < (count := len(np.unique(groups))) < len(groups):
            by_group = GroupKFold(min(_FOLDS, count), shuffle=True, random_state=0)
            folds = by_group.split(unseen, groups=groups)
    for fold, (rest, check) in enumerate(folds):
        rule = fit(Examples(votes.of_images(rest), tuple(votes.labels[t] for t in targets[rest])))
        unseen[check] = rule(votes.of_images(check)).probabilities
        progress((fold + 1) / (_FOLDS + 1))
    right = unseen.argmax(1) == targets
    rival = AUTO(votes).probabilities.argmax(1) == targets
    # McNemar's exact test, on the images where only one of the two is right.
    wins, disputed = int((right & ~rival).sum()), int((right != rival).sum())
    is_better = wins > 0 and binomtest(wins, disputed, alternative="greater").pvalue < _SIGNIFICANCE
    validation = Validation(float(right.mean()), float(rival.mean()), bool(is_better))
    return replace(fit(examples), validation=validation), validation, unseen
