"""Applying a single-label calibration: probabilities, candidates, decisions and flags."""

from dataclasses import replace

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.decisions import (
    CLEARED,
    FLAGGED,
    SURE,
    UNCLEARED,
    UNKNOWN,
    UNSURE,
    Codes,
)
from coinfer.core.labels import label_key
from coinfer.core.results import Result
from coinfer.decisions.absence import AbsenceTest
from coinfer.decisions.calibration import Calibration
from coinfer.decisions.deciding import Deciding
from coinfer.decisions.numerics import sigmoid
from coinfer.strategies.cohort import Cohort

_NO_CHOICE = "the clients hold no other class"


def tempered(probabilities: Floats, temperature: float) -> Floats:
    """softmax(log p / temperature), by rows. A zero stays zero."""
    odds: Floats = probabilities / probabilities.max(1, keepdims=True)
    odds **= 1 / temperature
    odds /= odds.sum(1, keepdims=True)
    return odds


def rescaled(probabilities: Floats, column: int, slope: float, bias: float) -> Floats:
    """With one class's log-odds scaled and shifted. The others keep their ratios."""
    others = np.delete(probabilities, column, 1).astype(np.float64).clip(1e-30)
    rest = others.sum(1, keepdims=True)
    logits = slope * np.log(probabilities[:, [column]].clip(1e-30) / rest) + bias
    shares: Floats = others / rest * np.delete(probabilities > 0, column, 1) * sigmoid(-logits)
    return np.insert(shares, column, sigmoid(logits[:, 0]), 1).astype(np.float32)


def _candidates(probabilities: Floats, cuts: Floats) -> Mask:
    """The conformal set and the label. Adding a class can only raise the coverage."""
    candidates: Mask = probabilities >= cuts
    if len(empty := np.flatnonzero(~candidates.any(1))):
        # No class is likely enough, and a label that stood alone would read as `sure`.
        best = (-probabilities[empty]).argsort(1, kind="stable")[:, :2]
        candidates[empty[:, None], best] = True
    candidates[np.arange(len(candidates)), probabilities.argmax(1)] = True
    return candidates


class Decider(Deciding):
    """A calibration, laid out on the classes of a cohort. `normal` is the task's now."""

    def __init__(
        self,
        calibration: Calibration,
        cohort: Cohort,
        normal: str = "",
        absence: AbsenceTest | None = None,
    ) -> None:
        def by_class(values: dict[str, float], default: float) -> Floats:
            columns = cohort.label_space.positions(values)
            array = np.full(len(cohort.labels), default, np.float32)
            array[columns[columns >= 0]] = np.array(list(values.values()))[columns >= 0]
            return array

        super().__init__(calibration)
        if cohort.held.sum() == 1:
            self.never_sure = self.never_sure | {cohort.labels[cohort.held.argmax()]: _NO_CHOICE}
        # A class that nobody holds has a probability of zero, and is never a candidate.
        tiny = float(np.finfo(np.float32).tiny)
        least = np.where(cohort.held, by_class(dict.fromkeys(calibration.levels, 0), tiny), tiny)
        self._cuts = np.maximum(by_class(calibration.cuts, calibration.cut), least)
        self._bars = by_class(calibration.bars | dict.fromkeys(self.never_sure, np.inf), 0)
        self._absence, self.tests_absence = absence, absence is not None
        self._balance = calibration.balancing and calibration.balancing.laid_out(cohort)
        self._normal_column = int(cohort.label_space.positions([normal])[0]) if normal else -1
        self._normal = cohort.labels[self._normal_column] if self._normal_column >= 0 else normal
        is_same = label_key(normal) == label_key(calibration.normal)
        self._flag_cut = calibration.flag_cut if is_same else None
        has_scaling = is_same and self._normal_column >= 0
        self._scaling = calibration.scalings.get(calibration.normal) if has_scaling else None
        self.flag_level = 0 if self._flag_cut is None else calibration.flag_level or 0

    def __call__(self, result: Result) -> Result:
        plain = tempered(result.probabilities, self.calibration.temperature)
        if self._scaling:
            plain = rescaled(plain, self._normal_column, *self._scaling)
        return self.decide(plain, self._balance(plain) if self._balance else plain, result)

    def decide(self, plain: Floats, probabilities: Floats, result: Result) -> Result:
        """The uncalibrated `result` with its calibrated `probabilities`, and what follows.

        `plain` are those before any balancing, which tell normal images from others better.
        """
        calibration, labels = self.calibration, probabilities.argmax(1)
        candidates = _candidates(probabilities, self._cuts)
        is_unknown = result.familiarity < calibration.least_familiarity
        if calibration.appearance and result.appearance is not None:
            distances = calibration.appearance.distances(result.appearance)
            is_unknown |= distances > calibration.farthest_appearance
        may_be_absent = np.zeros(len(labels), bool)
        if self._absence:
            may_be_absent = ~self._absence.passed(probabilities, result)
        flags = self._flags(plain, labels, is_unknown | may_be_absent)
        decided = replace(
            result,
            probabilities=probabilities,
            candidates=candidates,
            flags=flags,
            normal=self._normal,
            misfit=None,
            appearance=None,
        )
        if flags is not None:
            candidates[np.arange(len(labels)), decided.ranked().argmax(1)] = True
        is_sure = (candidates.sum(1) == 1) & ~may_be_absent
        is_sure &= probabilities[np.arange(len(labels)), labels] >= self._bars[labels]
        if calibration.most_misfit is not None and result.misfit is not None:
            is_sure &= result.misfit <= calibration.most_misfit
        codes = np.where(is_unknown, UNKNOWN, np.where(is_sure, SURE, UNSURE)).astype(np.uint8)
        return replace(decided, decisions=codes)

    def _flags(self, plain: Floats, labels: Integers, is_strange: Mask) -> Codes | None:
        if not self._normal:
            return None
        if self._flag_cut is None or self._normal_column < 0:
            return np.where(is_strange, FLAGGED, UNCLEARED).astype(np.uint8)
        is_flagged = is_strange | (labels != self._normal_column)
        is_flagged |= 1 - plain[:, self._normal_column] >= self._flag_cut
        return np.where(is_flagged, FLAGGED, CLEARED).astype(np.uint8)
