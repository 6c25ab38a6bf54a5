"""The rules and calibrations by which a task, or a snapshot of one, answers."""

from abc import ABC, abstractmethod

from coinfer.core.decisions import Missing
from coinfer.decisions.calibration import Calibration, Calibrations
from coinfer.decisions.refits import Refits
from coinfer.strategies import Cohort, Rule


class Rulebook(ABC):
    """Any thread may call any method."""

    rules: dict[str, Rule]
    refits: dict[str, Refits]
    """For each calibration whose set is here, by the id of its images."""
    version = 0
    """It rises whenever a query could get another calibration."""

    @abstractmethod
    def calibrations(self, rule: str) -> Calibrations | None: ...

    @abstractmethod
    def missing(self, cohort: Cohort, local: bool = False) -> Missing:
        """`local` is for queries that have features alone."""

    def damage(self, rule: str) -> str:
        """Why a rule's calibrations cannot be read, or ""."""
        return ""

    def refits_of(self, calibration: Calibration) -> Refits | None:
        return self.refits.get(calibration.labelled.id) if calibration.labelled else None

    def refits_for(self, rule: str) -> list[Refits]:
        """Those of the operator's calibration of all clients come first."""
        every = (self.calibrations(rule) or Calibrations(rule)).every
        ordered = sorted(every, key=lambda each: (each.automatic, each.local))
        return list(filter(None, map(self.refits_of, ordered)))

    def kept(self, rule: str) -> dict[str, str]:
        """What is kept of the images of each of a rule's calibrations."""
        every = self.refits_for(rule)
        return {each.labelled.id: " ".join(["answers", *each.kept.inputs]) for each in every}
