"""Telling the images of a class whose holders are away, so that few are `sure` or cleared.

The rest give such an image the label of some other class, often firmly. But they go wrong in ways
of their own, which a logistic regression on their result learns from the calibration's images.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.results import Result
from coinfer.decisions.balancing import centred_logs
from coinfer.decisions.bounds import lower_bound
from coinfer.decisions.numerics import out_of_fold, softmax_regression

MOST_SURE = 0.05
"""Of an absent class's images."""
_AIM = 0.6 * MOST_SURE
_MOST_CLASSES = 50
"""Those that the absent classes' images lean to most. The others are no inputs."""
_PENALTY = 6.0


def _signs(probabilities: Floats, result: Result, columns: Integers) -> Floats:
    doubt, label = 1 - probabilities.max(1), probabilities.argmax(1)
    return np.column_stack(
        [
            centred_logs(probabilities[:, columns]),
            label[:, None] == columns,
            np.log(np.column_stack([doubt, result.familiarity]).clip(1e-6)),
            np.zeros(len(doubt)) if result.misfit is None else result.misfit,
        ]
    )


@dataclass(frozen=True)
class AbsenceTest:
    """It holds for one cohort, and is never stored."""

    columns: Integers
    slopes: Floats
    """[signs + 1, absent classes]; they give each one's log-odds against the held classes."""
    limits: Floats

    @classmethod
    def fit(
        cls,
        probabilities: Floats,
        result: Result,
        absent: Sequence[Mask],
        acted_on: Mask,
        groups: Integers,
    ) -> tuple[Self, Mask]:
        """The test, and the images that pass it when they are not learnt from.

        `absent` marks each absent class's images, and `acted_on` those that would be `sure` or
        cleared without it.
        """
        is_absent, targets = np.any(absent, 0), np.argmax([np.zeros_like(acted_on), *absent], 0)
        leaning = probabilities[is_absent].sum(0)
        columns = np.argsort(-leaning)[: min(np.count_nonzero(leaning), _MOST_CLASSES)]
        signs = _signs(probabilities, result, columns)

        def slopes(rows: Integers) -> Floats:
            offsets, weights = np.zeros((len(rows), 1 + len(absent))), np.ones(len(rows))
            every = softmax_regression(signs[rows], offsets, targets[rows], weights, _PENALTY)
            return every[:, 1:] - every[:, :1]

        signs_and_bias = np.column_stack([signs, np.ones(len(signs))])
        scores = out_of_fold(groups, lambda known, rows: signs_and_bias[rows] @ slopes(known))
        # Even odds always count, for a class whose images happen to be unsure for other reasons.
        limits = np.zeros(len(absent))
        for column, own in enumerate(absent):
            acted = np.where(acted_on, scores[:, column], np.inf)[own]
            limits[column] = min(0, lower_bound(acted, groups[own], _AIM).score)
        return cls(columns, slopes(np.arange(len(signs))), limits), np.all(scores < limits, 1)

    def passed(self, probabilities: Floats, result: Result) -> Mask:
        scores = _signs(probabilities, result, self.columns) @ self.slopes[:-1] + self.slopes[-1]
        passed: Mask = np.all(scores < self.limits, 1)
        return passed
