"""The result of an anomaly task: how far each image is from the good parts, and where."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats, Integers
from coinfer.core.decisions import FLAGGED
from coinfer.core.kinds import ANOMALY
from coinfer.core.results import Merged, Result

ANOMALOUS = "anomalous"
"""The label of a part that is not good."""


@dataclass(frozen=True)
class AnomalyResult(Result):
    """Its labels are the normal class and `ANOMALOUS`. A row is a tile, until the tiles merge."""

    kind = ANOMALY
    tensor_names = (*Result.tensor_names, "anomaly", "heat")

    anomaly: Floats | None = None
    """[images]; higher for stranger."""
    heat: Floats | None = None
    """[images, patches]; distances, or with a calibration what a heat map shows from 0 to 1."""

    @property
    def scores(self) -> Floats:
        assert self.anomaly is not None
        return self.anomaly

    def ranked(self, rows: slice = slice(None)) -> Floats:
        """The flag gives the label."""
        is_flagged = np.zeros(len(self.scores[rows]), bool)
        if self.flags is not None:
            is_flagged = self.flags[rows] == FLAGGED
        ranked: Floats = 1.0 * (is_flagged[:, None] == np.not_equal(self.labels, self.normal))
        return ranked

    def flagged(self, rows: slice = slice(None)) -> list[bool]:
        return super().flagged(rows) or [True] * len(self.scores[rows])

    def fields(self, rows: slice = slice(None)) -> dict[str, Sequence[Any]]:
        return super().fields(rows) | {"anomaly": list(self.scores[rows])}

    def merged(self, cases: Sequence[Integers]) -> Merged:
        """The strangest tile or image stands for the rest."""
        urgency = self.scores + (0 if self.flags is None else 10.0 * (self.flags == FLAGGED))
        drivers = np.array([rows[urgency[rows].argmax()] for rows in cases])
        familiarity = np.array([self.familiarity[rows].min() for rows in cases])
        return Merged(replace(self.of_images(drivers), familiarity=familiarity), drivers)
