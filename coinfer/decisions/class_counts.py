"""What a site counts in the validation of a single-label task."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.core.decisions import CLEARED, SURE
from coinfer.core.labels import LabelSpace
from coinfer.decisions.counting import REPORT, UNKNOWNS, Entries, Judged
from coinfer.decisions.counts import EVEN, ODD, PROBABILITIES, Table, by_log_odds
from coinfer.decisions.orders import Step

TRUTHS = by_log_odds(-14, 4)
"""A rare class can get a far smaller probability on one of its own images."""
MISFITS = np.arange(64) / 50
# The true class, and the snapshot is right.
_REPORT = REPORT | {"classes": Table((0, 2), None, ODD, 0.07)}
_TABLES: dict[Step, dict[str, Table]] = {
    "cuts": {
        # By the true class, its probability.
        "truths": Table((0,), TRUTHS, EVEN, 0.19),
        "truths of patients": Table((0,), TRUTHS, EVEN, 0, by_group=True),
        # Of abnormal images, the probability that they are.
        "abnormal": Table((), PROBABILITIES, EVEN, 0),
        "abnormal patients": Table((), PROBABILITIES, EVEN, 0.44, by_group=True),
        **UNKNOWNS,
    },
    "bars": {
        # Of answers with one candidate: that class, whether it is right, and its probability.
        "sure": Table((0, 2), PROBABILITIES, EVEN, 0.14),
        # Of those that are right.
        "misfits": Table((), MISFITS, EVEN, 0.05),
    },
    "report": _REPORT,
    "comparison": _REPORT,
}


class JudgedClasses(Judged):
    @staticmethod
    def tables(step: Step, labelled: int) -> dict[str, Table]:
        return _TABLES[step]

    @staticmethod
    def truths_in(targets: Integers, names: Sequence[str]) -> list[str]:
        return [names[target] for target in targets.tolist()]

    @cached_property
    def _targets(self) -> Integers:
        return LabelSpace(self.result.labels).positions(self.truths)

    @cached_property
    def _normal(self) -> int:
        """The position of the normal class, or -1."""
        return int(LabelSpace(self.result.labels).positions([self.result.normal])[0])

    @property
    def _labels(self) -> Integers:
        labels: Integers = self.result.probabilities.argmax(1)
        return labels

    @property
    def _is_abnormal(self) -> Mask:
        is_abnormal: Mask = (self._targets != self._normal) & (self._normal >= 0)
        return is_abnormal

    @property
    def is_right(self) -> Mask:
        is_right: Mask = self._labels == self._targets
        return is_right

    @property
    def is_flagged(self) -> Mask:
        """With no calibration, an image is flagged by its label."""
        flags = self.result.flags
        flagged: Mask = self._labels != self._normal if flags is None else flags != CLEARED
        return flagged

    def entries(self, step: Step, rival: Self) -> Iterator[Entries]:
        probabilities, targets = self.result.probabilities, self._targets
        if step == "cuts":
            truths = targets, probabilities[np.arange(len(targets)), targets]
            yield "truths", 1, truths
            for column in np.unique(targets):
                yield "truths of patients", targets == column, truths
            for name in ("abnormal", "abnormal patients"):
                yield name, self._is_abnormal, (1 - probabilities[:, self._normal],)
            yield "distances", 1, (self.distances,)
        elif step == "bars":
            is_sure = self.result.decisions == SURE
            yield "sure", is_sure, (self._labels, self.is_right, probabilities.max(1))
            yield "misfits", is_sure & self.is_right, (self.uncalibrated.misfit,)
        else:
            yield from self._reported(rival, self._is_abnormal)
            yield "classes", 1, (targets, self.is_right)
            for row, each in enumerate([self, rival]):
                yield from each._scores(row)

    def _scores(self, row: int) -> Iterator[Entries]:
        """With no normal class, an image is a positive of its class and a negative of the rest."""
        probabilities, targets = self.result.probabilities, self._targets
        if self._normal >= 0:
            yield "scores", 1, (row, self._is_abnormal, 1 - probabilities[:, self._normal])
            return
        yield "scores", 1, (row, 1, probabilities[np.arange(len(targets)), targets])
        others = max(len(self.result.labels) - 1, 1)
        for column, own in enumerate(probabilities.T):
            yield "scores", (targets != column) / others, (row, 0, own)
