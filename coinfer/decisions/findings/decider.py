"""Applying a calibration to each finding's probability."""

from dataclasses import replace

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.core.decisions import CLEARED, FLAGGED, SURE, UNKNOWN, UNSURE
from coinfer.core.finding_results import FindingsResult
from coinfer.core.findings import ABSENT, PRESENT, UNDECIDED
from coinfer.core.results import Result
from coinfer.decisions.calibration import Calibration
from coinfer.decisions.deciding import Deciding
from coinfer.decisions.numerics import log_odds, sigmoid
from coinfer.strategies.cohort import Cohort

LEAST_PRESENT = 0.5


class FindingsDecider(Deciding):
    def __init__(self, calibration: Calibration, cohort: Cohort, normal: str = "") -> None:
        super().__init__(calibration)
        self._cohort = cohort

        def by_finding(values: dict[str, float], default: float) -> Floats:
            array = np.full(len(cohort.labels) + 1, default, float)
            array[cohort.label_space.positions(values)] = list(values.values())
            return array[:-1]

        scalings = calibration.scalings.items()
        self._slopes = by_finding({name: slope for name, (slope, _) in scalings}, 1)
        self._biases = by_finding({name: bias for name, (_, bias) in scalings}, 0)
        self._cuts = by_finding(calibration.cuts, 0)
        bars = dict.fromkeys(calibration.cuts, LEAST_PRESENT) | calibration.bars
        self._bars = by_finding(bars | dict.fromkeys(self.never_sure, np.inf), np.inf)
        self._lacks_some = bool((cohort.label_space.positions(calibration.cuts) < 0).any())

    def for_cases(self, of_images: Deciding) -> "FindingsDecider":
        """A finding that too few of the cases have is absent where the images' cut says so."""
        own, theirs = self.calibration, of_images.calibration
        cuts, levels = dict(own.cuts), dict(own.levels)
        for name, level in theirs.levels.items():
            if theirs.cuts[name] and (not cuts[name] or levels[name] < 1 - own.miss <= level):
                slope, bias = theirs.scalings.get(name, (1, 0))
                raw = (log_odds(np.array(theirs.cuts[name])) - bias) / slope
                slope, bias = own.scalings.get(name, (1, 0))
                cuts[name] = min(float(sigmoid(slope * raw + bias)), LEAST_PRESENT)
                levels[name] = level
        return FindingsDecider(
            own.model_copy(update={"cuts": cuts, "levels": levels}), self._cohort
        )

    def probabilities(self, raw: Floats) -> Floats:
        return sigmoid(self._slopes * log_odds(raw) + self._biases).astype(np.float32)

    def __call__(self, result: Result) -> FindingsResult:
        """A finding whose sites are all away is not absent, so nothing is then cleared."""
        assert isinstance(result, FindingsResult)
        probabilities = self.probabilities(result.probabilities)
        is_unknown = result.familiarity < self.calibration.least_familiarity
        findings = np.select(
            [is_unknown[:, None], probabilities >= self._bars, probabilities < self._cuts],
            [UNDECIDED, PRESENT, ABSENT],
            UNDECIDED,
        ).astype(np.uint8)
        is_open = (findings == UNDECIDED).any(1) | self._lacks_some
        is_flagged = (findings != ABSENT).any(1) | self._lacks_some
        return replace(
            result,
            probabilities=probabilities,
            findings=findings,
            decisions=np.select([is_unknown, is_open], [UNKNOWN, UNSURE], SURE).astype(np.uint8),
            flags=np.where(is_flagged, FLAGGED, CLEARED).astype(np.uint8),
        )
