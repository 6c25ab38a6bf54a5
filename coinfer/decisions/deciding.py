"""A calibration at work, whatever the kind of its task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.core.cases import band_of, rounded
from coinfer.core.decisions import UNCLEARED, CalibrationStatus
from coinfer.core.results import Result
from coinfer.decisions.calibration import Calibration

Appearance = Callable[[], Floats]
"""Computes the statistics of a query's pixels, if a calibration needs them."""


class Deciding(ABC):
    """A calibration, laid out on the classes of a cohort."""

    tests_absence = False
    """It tells the images of classes whose holders are away, by a test that is never stored."""

    def __init__(self, calibration: Calibration) -> None:
        self.calibration, self.never_sure = calibration, calibration.never_sure
        self.flag_level = calibration.flag_level or 0
        self.cases: dict[int, Deciding] = {}
        """By band."""

    @abstractmethod
    def __call__(self, result: Result) -> Result:
        """An uncalibrated result with its probabilities calibrated, and what follows from those."""

    def in_case(self, result: Result, size: int) -> Result:
        """The same for images that are parts of cases of this size, which then merge.

        Cuts from larger cases would miss more, and those from smaller ones be wrongly sure.
        """
        if size == 1:
            return self(result)
        own = self.cases.get(band_of(size))
        if own and (sizes := own.calibration.sizes) and sizes[0] <= rounded(size) <= sizes[1]:
            return own(result)
        return self(result).as_part_of_case()

    def for_cases(self, of_images: "Deciding") -> "Deciding | None":
        """Itself, fitted on cases, unless so few were abnormal that it would miss too many."""
        level = 1 - self.calibration.miss if of_images.flag_level else 0
        return self if self.flag_level >= level else None

    def as_strict_as(self, earlier: "Deciding") -> "Deciding":
        """Itself, for a kind that may clear an image which an `earlier` fit would have flagged."""
        return self

    def status(self, stale: str = "") -> CalibrationStatus:
        """`stale` is the reason, if it is."""
        same = {
            "error",
            "miss",
            "images",
            "per_class",
            "balanced",
            "temperature",
            "levels",
            "threshold",
        }
        return CalibrationStatus(
            state="stale" if stale else "current",
            reason=stale,
            never_sure=self.never_sure,
            flag_level=self.flag_level,
            cases=self.calibration.cases_by_sizes,
            **self.calibration.model_dump(include=same),
        )


class Fit(NamedTuple):
    decider: Deciding
    result: Result
    """What it makes of the images that it was fitted on."""

    @property
    def calibration(self) -> Calibration:
        return self.decider.calibration


@dataclass(frozen=True)
class Match:
    """What a rule's calibrations mean for one cohort."""

    status: CalibrationStatus
    decider: Deciding | None = None

    def stale(self, reason: str) -> "Match":
        """Itself, unless it was current."""
        if self.status.state != "current":
            return self
        return Match(replace(self.status, state="stale", reason=reason), self.decider)

    def as_strict_as(self, earlier: "Match") -> "Match":
        """`earlier` is of the same images, for other members."""
        if not (self.decider and earlier.decider):
            return self
        decider = self.decider.as_strict_as(earlier.decider)
        return Match(replace(self.status, threshold=decider.calibration.threshold), decider)

    def apply(self, result: Result, appearance: Appearance | None, size: int = 1) -> Result:
        """A stale calibration still gives candidates and `unknown`. It is never `sure`, and clears
        no image."""
        if (state := self.status.state) == "none":
            return result if result.misfit is None else replace(result, misfit=None)
        if not self.decider:
            flags = np.full(len(result.familiarity), UNCLEARED, np.uint8) if result.normal else None
            return replace(result, calibration=state, flags=flags, misfit=None)
        needs_pixels = self.decider.calibration.appearance
        statistics = appearance() if appearance and needs_pixels else None
        result = replace(result, calibration=state, appearance=statistics)
        result = self.decider.in_case(result, size)
        return result if state == "current" else result.doubted()


UNCALIBRATED = Match(CalibrationStatus())
