"""The result of a multi-label task, in which each finding has a probability and a decision."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from coinfer.core.arrays import Floats, Integers, Tensors
from coinfer.core.decisions import FLAGGED, SURE, UNCALIBRATED, UNKNOWN, UNSURE, Codes, without_sure
from coinfer.core.findings import ABSENT, FINDING_DECISIONS, NO_FINDING, PRESENT, UNDECIDED
from coinfer.core.kinds import MULTI_LABEL
from coinfer.core.results import Merged, Result


@dataclass(frozen=True)
class FindingsResult(Result):
    """An image's label is its leading finding, and its candidates are those that are not absent."""

    kind = MULTI_LABEL
    tensor_names = (*Result.tensor_names, "findings")

    normal: str = NO_FINDING
    findings: Codes | None = None
    """[images, findings], with a calibration; positions in `FINDING_DECISIONS`."""

    def codes(self, rows: slice = slice(None)) -> Codes:
        """The same, with every finding undecided before a calibration."""
        if self.findings is None:
            return np.full(self.probabilities[rows].shape, UNDECIDED, np.uint8)
        return self.findings[rows]

    def ranked(self, rows: slice = slice(None)) -> Floats:
        """Present findings first and absent ones last, each by its probability."""
        return self.probabilities[rows] + 2.0 * self.codes(rows)

    def _leading(self, rows: slice = slice(None)) -> Integers:
        """[images]; a column, or -1 for no finding."""
        columns = self.ranked(rows).argmax(1)
        at = np.arange(len(columns)), columns
        is_named = self.probabilities[rows][at] >= 0.5
        if self.flags is not None:
            is_named |= self.flags[rows] == FLAGGED
        return np.where(is_named & (self.codes(rows)[at] != ABSENT), columns, -1)

    def label_names(self, rows: slice = slice(None)) -> list[str]:
        names = [*self.labels, NO_FINDING]
        return [names[column] for column in self._leading(rows).tolist()]

    def label_probabilities(self, rows: slice = slice(None)) -> Floats:
        """That of no finding is what the likeliest finding leaves."""
        probabilities, columns = self.probabilities[rows], self._leading(rows)
        own = probabilities[np.arange(len(columns)), columns]
        return np.where(columns < 0, 1 - probabilities.max(1), own)

    def flagged(self, rows: slice = slice(None)) -> list[bool]:
        return super().flagged(rows) or [True] * len(self.familiarity[rows])

    def candidate_names(self, rows: slice = slice(None)) -> list[list[str]]:
        orders = (-self.ranked(rows)).argsort(1, kind="stable").tolist()
        sizes = (self.codes(rows) != ABSENT).sum(1).tolist()
        return [
            list(dict.fromkeys([label, *(self.labels[column] for column in order[:size])]))
            for label, order, size in zip(self.label_names(rows), orders, sizes, strict=True)
        ]

    def fields(self, rows: slice = slice(None)) -> dict[str, Sequence[Any]]:
        return super().fields(rows) | {"findings": self.finding_rows(rows)}

    def finding_rows(self, rows: slice = slice(None)) -> list[dict[str, Any]]:
        orders = (-self.ranked(rows)).argsort(1, kind="stable").tolist()
        codes = self.codes(rows).tolist()
        return [
            {
                self.labels[c]: {"probability": own[c], "decision": FINDING_DECISIONS[decided[c]]}
                for c in order
            }
            for order, own, decided in zip(orders, self.probabilities[rows], codes, strict=True)
        ]

    def doubted(self) -> Self:
        return replace(super().doubted(), findings=None)

    def as_part_of_case(self) -> Self:
        if self.decisions is None:
            return self
        codes = self.codes()
        decisions = np.where(codes.any(1), without_sure(self.decisions), self.decisions)
        return replace(self, decisions=decisions, findings=codes.clip(max=UNDECIDED))

    def merged(self, cases: Sequence[Integers]) -> Merged:
        """Each finding is as the image that shows it most has it."""
        ranked, columns = self.ranked(), np.arange(len(self.labels))
        by_finding = np.array([rows[ranked[rows].argmax(0)] for rows in cases])
        leading = ranked[by_finding, columns].argmax(1)
        drivers = by_finding[np.arange(len(cases)), leading]
        codes = self.codes()[by_finding, columns]
        result = replace(
            self.of_images(drivers),
            probabilities=self.probabilities[by_finding, columns],
            familiarity=np.array([self.familiarity[rows].min() for rows in cases]),
            findings=codes,
        )
        if self.decisions is not None:
            pairs = zip(cases, codes, strict=True)
            decisions = [_decision(self.decisions[rows], own) for rows, own in pairs]
            result = replace(result, decisions=np.array(decisions, np.uint8))
        if self.flags is not None:
            result = replace(result, flags=np.array([self.flags[rows].max() for rows in cases]))
        return Merged(result, drivers, by_finding)

    def laid_out(self, labels: Sequence[str], flags: bool) -> Tensors:
        findings = self._widened(self.findings, labels, np.uint8(UNDECIDED))
        own = self.doubted() if len(labels) > len(self.labels) else self
        return Result.laid_out(own, labels, flags) | {"findings": findings}


def _decision(of_images: Codes, findings: Codes) -> int:
    """A case's, from its images' decisions and its own about each finding."""
    if UNKNOWN in of_images and PRESENT not in findings:
        return UNKNOWN
    if UNCALIBRATED in of_images:
        return UNCALIBRATED
    return SURE if SURE in of_images and UNDECIDED not in findings else UNSURE
