"""Probabilities as they would be if every class were equally common.

Least squares hides a rare class by more than its rarity explains, so a shift for each class is not
enough. A small logistic regression on all classes' scores finds it again.
"""

from collections.abc import Callable
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from coinfer.core.arrays import Floats, Integers
from coinfer.decisions.numerics import softmax, softmax_regression
from coinfer.strategies.cohort import Cohort

_MOST_INPUTS = 20
"""With more classes, each gets a shift alone."""
_SCALINGS = 30
_PENALTY = 100.0
_FLOOR = 1e-12


def centred_logs(probabilities: Floats) -> Floats:
    logs: Floats = np.log(np.maximum(probabilities, _FLOOR, dtype=np.float64))
    logs -= logs.mean(1, keepdims=True)
    return logs


def _shifts(odds: Floats, weights: Floats) -> Floats:
    """[classes]; by iterative scaling, until each class gets an equal share of the weight."""
    factors = np.ones(odds.shape[1])
    for _ in range(_SCALINGS):
        factors = 1 / ((weights / (odds @ factors)) @ odds)
        factors /= factors.mean()
    return np.log(factors)


class Balancing(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    classes: tuple[str, ...]
    """Those that had images. Together they keep their probability, and so does each other class."""
    coefficients: tuple[tuple[float, ...], ...]
    """[inputs + 1, classes]; added to the classes' centred log-probabilities."""

    @model_validator(mode="after")
    def _fits_its_classes(self) -> Self:
        classes = len(self.classes)
        if np.shape(self.coefficients) not in ((1, classes), (classes + 1, classes)):
            raise ValueError("shape")
        return self

    @classmethod
    def fit(cls, cohort: Cohort, probabilities: Floats, targets: Integers) -> Self:
        columns, own, counts = np.unique(targets, return_inverse=True, return_counts=True)
        logs, weights = centred_logs(probabilities[:, columns]), counts.mean() / counts[own]
        if len(columns) <= _MOST_INPUTS:
            coefficients = softmax_regression(logs, logs, own, weights, _PENALTY)
        else:
            coefficients = _shifts(softmax(logs), weights)[None]
        return cls(
            classes=tuple(cohort.labels[column] for column in columns),
            coefficients=coefficients.tolist(),
        )

    def laid_out(self, cohort: Cohort) -> Callable[[Floats], Floats]:
        """A function of `probabilities: [images, the cohort's classes]`."""
        columns, coefficients = (
            cohort.label_space.positions(self.classes),
            np.array(self.coefficients),
        )
        if (columns < 0).any() or not cohort.held[columns].all():
            # It is stale, and its inputs are not all there.
            return lambda probabilities: probabilities

        def balanced(probabilities: Floats) -> Floats:
            logs, result = centred_logs(own := probabilities[:, columns]), probabilities.copy()
            added = logs[:, : len(coefficients) - 1] @ coefficients[:-1] + coefficients[-1]
            result[:, columns] = softmax(logs + added) * own.sum(1, keepdims=True)
            return result

        return balanced
