"""A rule's calibration, and its file: a temperature, conformal cuts and limits for `unknown`.

`calibrating` makes one. This module only applies it, so the aggregator needs no SciPy.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from coinfer.aggregation.appearance import UsualAppearance
from coinfer.aggregation.cohort import Cohort
from coinfer.aggregation.rule import Combined
from coinfer.core.arrays import Floats, Mask
from coinfer.core.decisions import SURE, UNKNOWN, UNSURE, CalibrationStatus, Decisions
from coinfer.core.storage import check_version
from coinfer.errors import BadFormat

FORMAT_VERSION = 1

Appearance = Callable[[], Floats]
"""Computes the statistics of a query's pixels, if a calibration needs them."""
_Share = Annotated[float, Field(ge=0, le=1)]


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    basis: str = Field(max_length=100)
    """The rule that did the work, which `auto` never is."""
    clients: dict[str, str]
    """The identity of the cohort that it holds for."""
    local: bool = False
    """It was made on features, so the clients that take pixels were not asked."""
    partial: bool = False
    """Most of its images lacked some client's answer, as under `--enough`."""
    automatic: bool = False
    """A simulated network made it by itself. It never replaces one that the operator made."""
    images: int = Field(ge=1, lt=2**32)
    error: float = Field(gt=0, lt=1)
    per_class: bool = False
    temperature: float = Field(ge=1e-3, le=1e3)
    cut: _Share
    """A class is a candidate if its probability reaches this."""
    cuts: dict[str, _Share] = Field(min_length=1)
    """The same for each class that the network knew."""
    least_familiarity: _Share
    appearance: UsualAppearance | None = None
    farthest_appearance: float = 0.0

    def decide(
        self, probabilities: Floats, cuts: Floats, familiarity: Floats, looks: Floats | None
    ) -> Decisions:
        """From tempered `probabilities: [images, classes]` and `cuts: [classes]`."""
        candidates = _candidates(probabilities, cuts)
        codes = np.where(candidates.sum(1) == 1, SURE, UNSURE).astype(np.uint8)
        codes[familiarity < self.least_familiarity] = UNKNOWN
        if self.appearance and looks is not None:
            codes[self.appearance.distances(looks) > self.farthest_appearance] = UNKNOWN
        return Decisions(codes, candidates)


def tempered(probabilities: Floats, temperature: float) -> Floats:
    """softmax(log p / temperature), by rows. A zero stays zero."""
    odds: Floats = probabilities / probabilities.max(1, keepdims=True)
    odds **= 1 / temperature
    odds /= odds.sum(1, keepdims=True)
    return odds


def _candidates(probabilities: Floats, cuts: Floats) -> Mask:
    """The conformal set and the label. Adding a class can only raise the coverage."""
    candidates: Mask = probabilities >= cuts
    if len(empty := np.flatnonzero(~candidates.any(1))):
        # No class is likely enough, and a label that stood alone would read as `sure`.
        best = (-probabilities[empty]).argsort(1, kind="stable")[:, :2]
        candidates[empty[:, None], best] = True
    candidates[np.arange(len(candidates)), probabilities.argmax(1)] = True
    return candidates


@dataclass(frozen=True)
class Match:
    """What a rule's calibrations mean for one cohort."""

    status: CalibrationStatus
    calibration: Calibration | None = None
    cuts: Floats | None = None
    """[classes], in the cohort's order."""

    def apply(self, combined: Combined, complete: bool, looks: Appearance | None) -> Combined:
        """`complete` says that every client answered. Without one, the promise does not hold."""
        calibration, state = self.calibration, self.status.state
        if not calibration or self.cuts is None:
            return combined if state == "none" else replace(combined, calibration=state)
        probabilities = tempered(combined.probabilities, calibration.temperature)
        statistics = looks() if looks and calibration.appearance else None
        return replace(
            combined,
            probabilities=probabilities,
            decisions=calibration.decide(
                probabilities, self.cuts, combined.familiarity, statistics
            ),
            calibration=state if complete or calibration.partial else "stale",
        )


UNCALIBRATED = Match(CalibrationStatus())


class _File(BaseModel):
    format_version: int = FORMAT_VERSION
    rule: str
    calibrations: tuple[Calibration, ...] = Field(max_length=100)


@dataclass(frozen=True, eq=False)
class Calibrations:
    """Those of one rule, the newest first.

    `auto` has one for each rule that it stands for, and queries with and without pixels may go to
    different clients.
    """

    rule: str
    every: tuple[Calibration, ...] = ()

    def replaced_by(self, newer: "Calibrations") -> "Calibrations":
        kept = (
            old
            for old in self.every
            if not any(
                (new.basis, new.local) == (old.basis, old.local) and old.automatic >= new.automatic
                for new in newer.every
            )
        )
        return Calibrations(self.rule, (*newer.every, *kept))

    def match(self, cohort: Cohort, basis: str) -> Match:
        """One that was made for other clients still serves. One for another rule cannot."""
        matches = cohort.derived(self._matches)
        if basis in matches or not matches:
            return matches.get(basis, UNCALIBRATED)
        made_for, newest = next(iter(matches.items()))
        reason = f"`{self.rule}` stood for `{made_for}` then, and stands for `{basis}` now"
        return Match(replace(newest.status, state="stale", reason=reason))

    def _matches(self, cohort: Cohort) -> dict[str, Match]:
        matches: dict[str, Match] = {}
        for calibration in self.every:
            if match := _match(calibration, cohort):
                first = matches.setdefault(calibration.basis, match)
                if (first.status.state, match.status.state) == ("stale", "current"):
                    matches[calibration.basis] = match
        return matches

    def to_bytes(self) -> bytes:
        return _File(rule=self.rule, calibrations=self.every).model_dump_json().encode()

    @classmethod
    def from_bytes(cls, content: bytes, what: str = "the calibration") -> "Calibrations":
        try:
            fields = json.loads(content)
            check_version(what, fields["format_version"], FORMAT_VERSION)
            file = _File.model_validate(fields)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise BadFormat(
                f"{what} is damaged; run `coinfer calibrate --remove`, and calibrate again"
            ) from error
        return cls(file.rule, file.calibrations)


def _match(calibration: Calibration, cohort: Cohort) -> Match | None:
    """None if they have no class in common, as when a state folder has served other data."""
    columns = cohort.label_space.positions(calibration.cuts)
    if not (known := columns >= 0).any():
        return None
    cuts = np.full(len(cohort.labels), calibration.cut, np.float32)
    cuts[columns[known]] = np.array(list(calibration.cuts.values()))[known]
    if (reason := cohort.changes_since(calibration.clients)) and calibration.local:
        reason += "; it was made with --local, which asks only the clients that take features"
    status = CalibrationStatus(
        "stale" if reason else "current",
        reason,
        calibration.error,
        calibration.images,
        calibration.per_class,
    )
    # A class that nobody holds has a probability of zero, and is never a candidate.
    return Match(status, calibration, np.maximum(cuts, np.finfo(np.float32).tiny))
