"""Whether an answer can be trusted: its candidates, its decision and its calibration."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from coinfer.core.arrays import Mask

DECISIONS = ("uncalibrated", "sure", "unsure", "unknown")
UNCALIBRATED, SURE, UNSURE, UNKNOWN = range(len(DECISIONS))

CalibrationState = Literal["none", "current", "stale"]
CALIBRATION_STATES: tuple[CalibrationState, ...] = ("none", "current", "stale")
"""In the order of their numbers on the wire."""


@dataclass(frozen=True, slots=True)
class Decisions:
    codes: NDArray[np.uint8]
    """[images]; positions in DECISIONS."""
    candidates: Mask
    """[images, classes]; the likeliest class is always one."""

    def of_images(self, rows: slice) -> "Decisions":
        return Decisions(self.codes[rows], self.candidates[rows])


@dataclass(frozen=True)
class CalibrationStatus:
    state: CalibrationState = "none"
    reason: str = ""
    """Why it is stale, or cannot be read."""
    error: float = 0.0
    images: int = 0
    per_class: bool = False
