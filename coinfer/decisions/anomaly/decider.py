"""Applying a threshold to anomaly scores."""

from dataclasses import replace

import numpy as np

from coinfer.core.anomaly_results import ANOMALOUS, AnomalyResult
from coinfer.core.arrays import Floats
from coinfer.core.decisions import CLEARED, FLAGGED, SURE, UNSURE
from coinfer.core.results import Result
from coinfer.decisions.calibration import Calibration
from coinfer.decisions.deciding import Deciding
from coinfer.decisions.numerics import sigmoid
from coinfer.strategies.cohort import Cohort


class AnomalyDecider(Deciding):
    def __init__(
        self, calibration: Calibration, cohort: Cohort | None = None, normal: str = ""
    ) -> None:
        super().__init__(calibration)
        assert calibration.threshold is not None
        self.threshold = calibration.threshold

    def probabilities(self, scores: Floats) -> Floats:
        """[images, 2]; of the normal class, and of all else."""
        slope, bias = self.calibration.scalings[ANOMALOUS]
        logits = slope * scores.astype(np.float64) + bias
        return sigmoid(np.column_stack([-logits, logits])).astype(np.float32)

    def __call__(self, result: Result) -> Result:
        assert isinstance(result, AnomalyResult)
        calibration = self.calibration
        is_blank = result.familiarity < calibration.least_familiarity
        is_flagged = (result.scores > self.threshold) | is_blank
        probabilities, columns = self.probabilities(result.scores), 1 * is_flagged
        bars = np.array(
            [calibration.bars.get(name, np.inf) for name in (calibration.normal, ANOMALOUS)]
        )
        is_sure = probabilities[np.arange(len(columns)), columns] >= bars[columns]
        is_sure &= ~is_blank
        calm, hot = calibration.heat_range
        return replace(
            result,
            labels=(calibration.normal, ANOMALOUS),
            normal=calibration.normal,
            probabilities=probabilities,
            candidates=np.eye(2, dtype=bool)[columns] | ~is_sure[:, None],
            decisions=np.where(is_sure, SURE, UNSURE).astype(np.uint8),
            flags=np.where(is_flagged, FLAGGED, CLEARED).astype(np.uint8),
            heat=None if result.heat is None else (result.heat - calm) / (hot - calm),
        )

    def as_strict_as(self, earlier: Deciding) -> Deciding:
        """A site's leave raises scores. A threshold that rose with them could let a defect pass."""
        if not isinstance(earlier, AnomalyDecider):
            return self
        kept = {"threshold": min(self.threshold, earlier.threshold)}
        decider = AnomalyDecider(self.calibration.model_copy(update=kept))
        decider.cases = {
            band: own.as_strict_as(earlier.cases.get(band, earlier))
            for band, own in self.cases.items()
        }
        return decider
