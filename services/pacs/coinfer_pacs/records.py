"""What is remembered of a study, so that it gets one report however often it is sent."""

import time
from collections.abc import Set
from uuid import UUID, uuid4, uuid5

from pydantic import BaseModel, Field

FORMAT_VERSION = 1
ANYONE = ""
"""The patient of an image that has only been refused. Each patient's report lacks it."""


class Standing(BaseModel):
    """A report that no later one replaces."""

    patient: str
    counted: set[str]
    """The images that were, or may have been, its patient's."""
    assessed: set[str]
    written: float


class Record(BaseModel):
    """Images and patients are named by keys, so once the report is sent it holds no tag or result.

    A study has one patient, but for a mistake or while one is corrected. No report covers two.
    """

    format_version: int = FORMAT_VERSION
    seed: UUID = Field(default_factory=uuid4)
    patients: dict[str, str] = {}
    """Of every image, as its newest copy says."""
    reports: int = 0
    standing: dict[int, Standing] = {}
    """By their numbers, in order."""
    unsent: str | None = None
    """The newest report, in Base64, until the archive has it. A second try sends these bytes."""
    waits_since: float | None = None
    """When the study fell quiet, for as long as it is asked about."""
    cut_short: int = 0
    """How many times in a row the adapter has stopped while it asked."""

    def uid(self, study_uid: str, of: int | str) -> str:
        """Of the report with this number, or of the series of this patient's reports."""
        return f"2.25.{uuid5(self.seed, f'{study_uid} {of}').int}"

    def _images_of(self, *patients: str) -> set[str]:
        return {image for image, patient in self.patients.items() if patient in patients}

    def has_changed(self, patient: str) -> bool:
        """Whether the patient has gained or lost an image since the last report."""
        own = self._images_of(patient)
        for report in reversed(self.standing.values()):
            if report.patient == patient:
                return report.counted != self._images_of(patient, ANYONE)
            if report.counted & own:
                break
        return True

    def has_assessed(self, patient: str, images: Set[str]) -> bool:
        """Whether one report covers all of these, and no image of another patient."""
        own = self._images_of(patient)
        reports = self.standing.values()
        return any(each.patient == patient and images <= each.assessed <= own for each in reports)

    def replaced_by(self, patient: str, assessed: Set[str]) -> list[int]:
        """A report that saw less must not hide one that may have found something."""
        own = self._images_of(patient)

        def is_corrected(report: Standing) -> bool:
            return bool(report.counted & own) and not self._images_of(report.patient)

        return [
            number
            for number, report in self.standing.items()
            if report.patient == patient or is_corrected(report)
            if report.assessed & own <= assessed
        ]

    def add_report(self, patient: str, assessed: set[str]) -> None:
        for number in self.replaced_by(patient, assessed):
            del self.standing[number]
        self.reports += 1
        self.standing[self.reports] = Standing(
            patient=patient,
            counted=self._images_of(patient, ANYONE),
            assessed=assessed,
            written=time.time(),
        )
