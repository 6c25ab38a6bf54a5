"""Calibrating on images, and beside that on the cases that they make up."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.cases import band_of, members_of, span_of
from coinfer.decisions.calibration import Aims, Calibration
from coinfer.decisions.deciding import Deciding, Fit
from coinfer.decisions.kinds import KINDS
from coinfer.decisions.observations import LEAST_IMAGES, Observations
from coinfer.decisions.oddness import unknown_limits
from coinfer.errors import InvalidInput
from coinfer.strategies.cohort import Cohort


def decider_of(calibration: Calibration, cohort: Cohort, normal: str) -> Deciding:
    """A stored calibration at work. `normal` is the task's now."""
    lay_out = KINDS[calibration.kind].decider
    decider = lay_out(calibration, cohort, normal)
    decider.cases = {band: lay_out(own, cohort, normal) for band, own in calibration.cases.items()}
    return decider


def calibrate(seen: Observations, aims: Aims, absent: Sequence[str] = ()) -> Fit:
    """The `absent` classes are those whose holders are away."""
    kind, cohort = KINDS[seen.result.kind], seen.cohort
    fit, raw = kind.calibrate(seen, aims, absent), seen.result
    if aims.normal:
        raw = replace(raw, normal=cohort.label_space.spelt([aims.normal])[0])
    is_usual, decider = kind.is_usual(cohort, seen.truths), fit.decider
    for band, cases in bands_of(seen.cases, is_usual):
        result, drivers, _ = raw.merged(cases)
        truths = [
            kind.case_truth([seen.truths[row] for row in rows], seen.truths[driver], aims.normal)
            for rows, driver in zip(cases, drivers, strict=True)
        ]
        limits = case_limits(raw.familiarity, raw.appearance, seen.groups, cases, is_usual)
        with suppress(InvalidInput):
            own = Observations(cohort, result, truths, seen.groups[drivers])
            if of_cases := kind.calibrate(own, aims, absent, limits).decider.for_cases(decider):
                update = {"sizes": span_of([len(rows) for rows in cases])}
                of_cases.calibration = of_cases.calibration.model_copy(update=update)
                decider.cases[band] = of_cases
    stored = {band: each.calibration for band, each in decider.cases.items()}
    decider.calibration = decider.calibration.model_copy(update={"cases": stored})
    return fit


def bands_of(cases: Sequence[int], is_usual: Mask) -> Iterator[tuple[int, list[Integers]]]:
    """Each band that has enough cases of several images, with the rows of each."""
    members = list(members_of(cases).values())
    for band, rows in sorted(members_of(band_of(len(own)) for own in members).items()):
        own = [members[row] for row in rows]
        if band and sum(is_usual[each].any() for each in own) >= LEAST_IMAGES:
            yield band, own


def case_limits(
    familiarity: Floats,
    appearance: Floats | None,
    groups: Integers,
    cases: Sequence[Integers],
    is_usual: Mask,
) -> dict[str, Any]:
    """The limits for `unknown` that few of these cases pass with any of their usual images."""
    usual = [own[is_usual[own]] for own in cases if is_usual[own].any()]
    rows = np.concatenate(usual)
    places = np.split(np.arange(len(rows)), np.cumsum(list(map(len, usual)))[:-1])
    statistics = None if appearance is None else appearance[rows]
    return unknown_limits(familiarity[rows], statistics, groups[rows], places)
