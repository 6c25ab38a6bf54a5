"""What a site counts in the validation of a multi-label task, for the findings that it labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.core.decisions import CLEARED, Codes
from coinfer.core.finding_results import FindingsResult
from coinfer.core.findings import ABSENT, NOT_KNOWN, PRESENT, Marks, marks_of, truths_of
from coinfer.core.labels import LabelSpace
from coinfer.decisions.counting import REPORT, UNKNOWNS, Entries, Judged
from coinfer.decisions.counts import EVEN, ODD, Table
from coinfer.decisions.findings.decider import LEAST_PRESENT
from coinfer.decisions.orders import Step
from coinfer.errors import InvalidInput
from coinfer.strategies.findings.head import answer_of

_SCORES = 0.03 * np.sinh(np.linspace(-3, 4.4, 2 * 96 + 1))
"""The edges and the centres of the bins. All scores of a rare finding lie close to zero."""
_PROBABILITIES = answer_of(_SCORES[None]).probabilities[0]
EDGES, CENTRES = np.r_[0, _PROBABILITIES[2:-1:2]], _PROBABILITIES[1::2]
"""Of uncalibrated probabilities."""


class JudgedFindings(Judged):
    @staticmethod
    def tables(step: Step, labelled: int) -> dict[str, Table]:
        """An image is in a row for each finding, so the noise grows with the site's findings."""
        if step == "bars":
            raise InvalidInput("findings have no such step")
        if step == "cuts":
            return UNKNOWNS | {
                # By the finding, of the patients who have it.
                "patients": Table((0,), EDGES, EVEN, 0.56, labelled, by_group=True),
                # The finding, and the image has it.
                "marks": Table((0, 2), EDGES, EVEN, 0.26, labelled),
            }
        return {
            "right": REPORT["right"],
            "flags": REPORT["flags"]._replace(share=0.2),
            "scores": REPORT["scores"]._replace(share=0.1, entries=2),
            "decisions": REPORT["decisions"]._replace(share=0.1),
            # The snapshot or the rival, the finding, the image has it, and the decision.
            "findings": Table((2, 0, 2, 3), None, ODD, 0.22, 2 * labelled),
            # The same with the probability.
            "ranks": Table((2, 0, 2), EDGES, ODD, 0.28, 2 * labelled),
        }

    @staticmethod
    def truths_in(targets: Integers, names: Sequence[str]) -> list[str]:
        marks = targets[:, [bool(name) for name in names]].astype(np.int8)
        truths = truths_of(marks, list(filter(None, names)))
        return [t if (own != NOT_KNOWN).any() else "" for t, own in zip(truths, marks, strict=True)]

    @cached_property
    def _marks(self) -> Marks:
        return marks_of(self.truths, LabelSpace(self.result.labels))

    @cached_property
    def _codes(self) -> Codes:
        """With no calibration, a finding goes by its probability."""
        assert isinstance(self.result, FindingsResult)
        if self.result.findings is not None:
            return self.result.findings
        return np.where(self.result.probabilities >= LEAST_PRESENT, PRESENT, ABSENT).astype("u1")

    @property
    def is_right(self) -> Mask:
        """Whether every finding that is known lies on the right side of a half."""
        is_likely = self.result.probabilities >= LEAST_PRESENT
        return np.asarray(((is_likely == self._marks) | (self._marks == NOT_KNOWN)).all(1))

    @property
    def is_flagged(self) -> Mask:
        flags = self.result.flags
        return np.asarray((self._codes != ABSENT).any(1) if flags is None else flags != CLEARED)

    def entries(self, step: Step, rival: Self) -> Iterator[Entries]:
        marks, is_known = self._marks, self._marks != NOT_KNOWN
        labelled = np.flatnonzero(is_known.any(0)).tolist()
        if step == "cuts":
            yield "distances", 1, (self.distances,)
            for column in labelled:
                has, raw = marks[:, column] > 0, self.uncalibrated.probabilities[:, column]
                yield "patients", has, (column, raw)
                yield "marks", is_known[:, column], (column, has, raw)
            return
        rival, is_abnormal = rival._laid_out_as(self), np.asarray((marks > 0).any(1))
        # An image is normal only if each of its site's findings is known to be absent.
        is_told = is_abnormal | (is_known.sum(1) == self.labelled)
        yield from self._reported(rival, is_abnormal, is_told)
        for row, each in enumerate([self, rival]):
            yield "scores", is_told, (row, is_abnormal, each.result.probabilities.max(1))
            for column in labelled:
                known, place = is_known[:, column], (row, column, marks[:, column] > 0)
                yield "findings", known, (*place, each._codes[:, column])
                yield "ranks", known, (*place, each.uncalibrated.probabilities[:, column])

    def _laid_out_as(self, other: Self) -> Self:
        """On another snapshot's findings and truths. One that it lacks is always absent."""
        assert isinstance(self.result, FindingsResult)
        labels = other.result.labels
        columns = LabelSpace(self.result.labels).positions(labels)

        def taken(values: Any) -> Any:
            return np.pad(values, [(0, 0), (0, 1)])[:, columns]

        result = replace(
            self.result,
            labels=labels,
            probabilities=taken(self.result.probabilities),
            findings=taken(self._codes),
        )
        raw = replace(result, probabilities=taken(self.uncalibrated.probabilities))
        return replace(other, result=result, uncalibrated=raw)
