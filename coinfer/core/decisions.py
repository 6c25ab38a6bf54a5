"""Whether an answer can be trusted: its candidates, its decision and its calibration."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

DECISIONS = ("uncalibrated", "sure", "unsure", "unknown")
UNCALIBRATED, SURE, UNSURE, UNKNOWN = range(len(DECISIONS))

FITTING = "it is being fitted again"
"""Ends the reason of a stale calibration that will be current in a moment."""
CalibrationState = Literal["none", "current", "stale"]
Codes = NDArray[np.uint8]
"""[images]; positions in DECISIONS."""

CLEARED, FLAGGED, UNCLEARED = range(3)
"""An image's flag. An uncleared one is flagged only as no current cut can clear it, and so
may keep the normal class as its label."""


def without_cleared(flags: Codes) -> Codes:
    return np.where(flags == CLEARED, np.uint8(UNCLEARED), flags)


def without_sure(codes: Codes) -> Codes:
    return np.where(codes == SURE, np.uint8(UNSURE), codes)


@dataclass(frozen=True, slots=True)
class Missing:
    """The clients that were there at the last calibration and do not answer."""

    clients: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    """The classes of that time that none of the rest holds."""

    def __bool__(self) -> bool:
        return bool(self.clients or self.classes)

    @classmethod
    def union(cls, several: Collection["Missing"]) -> "Missing":
        return cls(
            tuple(sorted({name for each in several for name in each.clients})),
            tuple(sorted({name for each in several for name in each.classes})),
        )

    def to_json(self) -> dict[str, list[str]]:
        return {"missing_clients": list(self.clients), "missing_classes": list(self.classes)}


NOTHING_MISSING = Missing()


@dataclass(frozen=True)
class CalibrationStatus:
    state: CalibrationState = "none"
    reason: str = ""
    """Why it is stale, or cannot be read."""
    error: float = 0.0
    images: int = 0
    per_class: bool = False
    temperature: float = 1.0
    never_sure: dict[str, str] = field(default_factory=dict)
    """The reason, for each class that is never `sure`."""
    levels: dict[str, float] = field(default_factory=dict)
    """The share of each class's images whose candidates hold it, on average."""
    miss: float = 0.0
    """The share of abnormal images that may go unflagged, as the operator asked."""
    flag_level: float = 0.0
    """The share that the flag finds, on average. 0 if it has no cut, and so clears nothing."""
    balanced: bool = False
    threshold: float | None = None
    """In an anomaly task: a higher score is flagged."""
    cases: dict[str, int] = field(default_factory=dict)
    """For each range of sizes that has a calibration of its own, the cases that this is from."""
    kept: dict[str, str] = field(default_factory=dict)
    """By the id of each set of images: `answers`, and `features` or `pixels` if those are kept."""
