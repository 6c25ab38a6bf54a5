"""A rule's calibration, and its file: a temperature, cuts and bars, and limits for `unknown`.

`conformal` makes one. This module only applies it, so the aggregator needs no SciPy.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from coinfer.core.arrays import Floats, Mask
from coinfer.core.decisions import SURE, UNKNOWN, UNSURE, CalibrationStatus, Codes, without_sure
from coinfer.core.results import Result
from coinfer.core.storage import check_version
from coinfer.decisions.appearance import UsualAppearance
from coinfer.errors import BadFormat
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.rule import REVISION, Rule

FORMAT_VERSION = 2

Appearance = Callable[[], Floats]
"""Computes the statistics of a query's pixels, if a calibration needs them."""
_Share = Annotated[float, Field(ge=0, le=1)]
_NO_CHOICE = "the clients hold no other class"


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    basis: str = Field(max_length=100)
    """The rule that did the work, which `auto` never is."""
    fit: str = ""
    """That rule's digest, if it is a fitted one. It is set when the calibration is installed."""
    clients: dict[str, str]
    """The identity of the cohort that it holds for."""
    revision: int = 3
    """Of the rules. Format 1 has none, and was written under this one."""
    serial: int = 0
    """Set when it is installed, higher than that of any other in the state folder."""
    local: bool = False
    """It was made on features, so the clients that take pixels were not asked."""
    partial: bool = False
    """Only in format 1: most of its images lacked some client's answer, so it holds for nobody."""
    automatic: bool = False
    """A simulated network made it by itself. It never replaces one that the operator made."""
    images: int = Field(ge=1, lt=2**32)
    error: float = Field(gt=0, lt=1)
    per_class: bool = False
    temperature: float = Field(ge=1e-3, le=1e3)
    cut: _Share
    """A class is a candidate if its probability reaches this."""
    cuts: dict[str, _Share] = Field(min_length=1)
    """The same for each class that the network held."""
    bars: dict[str, _Share] = {}
    """For some classes: a label is `sure` only if its probability reaches this."""
    never_sure: dict[str, Annotated[str, Field(max_length=200)]] = {}
    """The reason, for each class that it cannot vouch for."""
    least_familiarity: _Share
    appearance: UsualAppearance | None = None
    farthest_appearance: float = 0.0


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


class Decisions(NamedTuple):
    codes: Codes
    candidates: Mask
    """[images, classes]; the likeliest class is always one."""


class Decider:
    """A calibration, laid out on the classes of a cohort."""

    def __init__(self, calibration: Calibration, cohort: Cohort) -> None:
        def by_class(values: dict[str, float], default: float) -> Floats:
            columns = cohort.label_space.positions(values)
            array = np.full(len(cohort.labels), default, np.float32)
            array[columns[columns >= 0]] = np.array(list(values.values()))[columns >= 0]
            return array

        self.calibration = calibration
        self.never_sure = calibration.never_sure
        if cohort.held.sum() == 1:
            self.never_sure = self.never_sure | {cohort.labels[cohort.held.argmax()]: _NO_CHOICE}
        # A class that nobody holds has a probability of zero, and is never a candidate.
        tiny = np.finfo(np.float32).tiny
        self._cuts = np.maximum(by_class(calibration.cuts, calibration.cut), tiny)
        self._bars = by_class(calibration.bars | dict.fromkeys(self.never_sure, np.inf), 0)

    def __call__(
        self, probabilities: Floats, familiarity: Floats, appearance: Floats | None
    ) -> Decisions:
        """From tempered `probabilities: [images, classes]`."""
        calibration, labels = self.calibration, probabilities.argmax(1)
        candidates = _candidates(probabilities, self._cuts)
        clears_bar = probabilities[np.arange(len(labels)), labels] >= self._bars[labels]
        codes = np.where((candidates.sum(1) == 1) & clears_bar, SURE, UNSURE).astype(np.uint8)
        codes[familiarity < calibration.least_familiarity] = UNKNOWN
        if calibration.appearance and appearance is not None:
            distances = calibration.appearance.distances(appearance)
            codes[distances > calibration.farthest_appearance] = UNKNOWN
        return Decisions(codes, candidates)


@dataclass(frozen=True)
class Match:
    """What a rule's calibrations mean for one cohort."""

    status: CalibrationStatus
    decider: Decider | None = None

    def stale(self, reason: str) -> "Match":
        """Itself, unless it was current."""
        if self.status.state != "current":
            return self
        return Match(replace(self.status, state="stale", reason=reason), self.decider)

    def apply(self, result: Result, appearance: Appearance | None) -> Result:
        """A stale calibration still gives candidates and `unknown`, and never `sure`."""
        state = self.status.state
        if not self.decider:
            return result if state == "none" else replace(result, calibration=state)
        calibration = self.decider.calibration
        probabilities = tempered(result.probabilities, calibration.temperature)
        statistics = appearance() if appearance and calibration.appearance else None
        codes, candidates = self.decider(probabilities, result.familiarity, statistics)
        return replace(
            result,
            probabilities=probabilities,
            decisions=codes if state == "current" else without_sure(codes),
            candidates=candidates,
            calibration=state,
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

    def match(self, cohort: Cohort, basis: Rule) -> Match:
        """One that was made for other clients still serves. One for another rule cannot."""
        matches = cohort.derived(self._matches)
        if not matches:
            return UNCALIBRATED
        if (match := matches.get(basis.name)) and match.decider:
            # A replica may have the calibration of one fit, and another fit.
            if match.decider.calibration.fit in ("", basis.digest):
                return match
            return Match(match.stale(f"`{basis.name}` has been fitted again").status)
        made_for, newest = next(iter(matches.items()))
        reason = f"`{self.rule}` stood for `{made_for}` then, and stands for `{basis.name}` now"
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
    if (cohort.label_space.positions(calibration.cuts) < 0).all():
        return None
    if (reason := cohort.changes_since(calibration.clients)) and calibration.local:
        reason += "; it was made with --local, which asks only the clients that take features"
    if not reason and calibration.revision != REVISION:
        reason = "it was made under another revision of the rules"
    if not reason and calibration.partial:
        reason = "it was made while some clients did not answer"
    decider = Decider(calibration, cohort)
    status = CalibrationStatus(
        state="stale" if reason else "current",
        reason=reason,
        error=calibration.error,
        images=calibration.images,
        per_class=calibration.per_class,
        temperature=calibration.temperature,
        never_sure=decider.never_sure,
    )
    return Match(status, decider)
