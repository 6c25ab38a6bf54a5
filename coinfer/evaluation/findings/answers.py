"""A survey's answers beside its truths, with a column for each finding that either has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from coinfer.core.arrays import Floats, Mask
from coinfer.core.decisions import Codes
from coinfer.core.finding_results import FindingsResult
from coinfer.core.findings import NOT_KNOWN, UNDECIDED, Marks, findings_in, marks_of
from coinfer.core.labels import LabelSpace
from coinfer.errors import Unavailable
from coinfer.evaluation.survey import Survey

_Number = TypeVar("_Number", bound=np.generic)


@dataclass(frozen=True)
class Answers:
    result: FindingsResult
    space: LabelSpace
    is_held: Mask
    """[findings]; whether the network answers about it."""
    marks: Marks
    probabilities: Floats
    """[rows, findings]"""
    codes: Codes
    """[rows, findings]"""

    @classmethod
    def of(cls, survey: Survey) -> Self:
        if not isinstance(result := survey.result(), FindingsResult):
            raise Unavailable(next(iter(survey.errors.values())))
        space = LabelSpace([*result.labels, *findings_in(survey.truths).labels])
        columns = space.positions(result.labels)
        return cls(
            result,
            space,
            is_held=np.isin(np.arange(len(space.labels)), columns),
            marks=marks_of(survey.truths, space),
            probabilities=laid_out(result.probabilities, result.labels, space),
            codes=laid_out(result.codes(), result.labels, space, UNDECIDED),
        )

    @property
    def scored(self) -> Marks:
        """The marks that an answer can be compared with. The others are not known."""
        return np.where(self.is_held, self.marks, NOT_KNOWN).astype(np.int8)

    @property
    def has_decisions(self) -> bool:
        return self.result.calibration != "none"


def laid_out(
    values: NDArray[_Number], labels: Sequence[str], space: LabelSpace, blank: int = 0
) -> NDArray[_Number]:
    """`values: [rows, labels]` with a column for each finding of a space that has those."""
    wide = np.full((len(values), len(space.labels)), blank, values.dtype)
    wide[:, space.positions(labels)] = values
    return wide
