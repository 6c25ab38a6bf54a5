"""Fitting a multi-label calibration on images that no client trained on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats, Integers
from coinfer.core.findings import NOT_KNOWN, Marks, marks_of
from coinfer.core.kinds import MULTI_LABEL
from coinfer.core.labels import listed
from coinfer.decisions.bounds import lower_bound
from coinfer.decisions.calibration import Aims, Calibration
from coinfer.decisions.conformal import ROUNDING
from coinfer.decisions.deciding import Fit
from coinfer.decisions.findings.decider import LEAST_PRESENT, FindingsDecider
from coinfer.decisions.numerics import log_odds, platt_scaling, sigmoid, student_quantile
from coinfer.decisions.observations import LEAST_IMAGES, Observations, images_needed
from coinfer.decisions.oddness import unknown_limits
from coinfer.decisions.sure_bars import sure_bars
from coinfer.errors import InvalidInput
from coinfer.privacy.noise import group_weights
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.rule import REVISION

_LEAST_POSITIVES = 3


def check_enough(cohort: Cohort, truths: Sequence[str], aims: Aims) -> None:
    marks, needed = marks_of(truths, cohort.label_space), images_needed(aims.miss)
    if aims.balanced:
        raise InvalidInput("--balanced has no meaning where each finding has its own cut; drop it")
    if (images := (marks != NOT_KNOWN).any(1).sum()) < LEAST_IMAGES:
        raise InvalidInput(
            f"a calibration needs at least {LEAST_IMAGES} images that are labelled for the "
            f"network's findings ({listed(cohort.labels)}), and there are {images}; give more"
        )
    short = [
        name for name, own in zip(cohort.labels, marks.T, strict=True) if (own > 0).sum() < needed
    ]
    if aims.per_class and short:
        raise InvalidInput(
            f"--per-class at --miss {aims.miss:g} needs {needed} images that have each finding, "
            f"and there are fewer of {listed(short)}; give more, raise --miss or drop --per-class"
        )


def calibrate(
    seen: Observations, aims: Aims, absent: Sequence[str] = (), limits: dict[str, Any] | None = None
) -> Fit:
    """Each finding is calibrated on the images where it is known. `absent` ones have no site."""
    cohort, raw = seen.cohort, seen.result
    check_enough(cohort, seen.truths, aims.model_copy(update={"per_class": False}))
    marks, logits = marks_of(seen.truths, cohort.label_space), log_odds(raw.probabilities)
    scalings, cuts, levels = {}, dict.fromkeys(absent, 0.0), {}
    for name, own, scores in zip(cohort.labels, marks.T, logits.T, strict=True):
        slope, bias, has, is_known = 1.0, 0.0, own > 0, own != NOT_KNOWN
        if (own == 0).any() and has.any():
            slope, bias = scalings[name] = platt_scaling(scores[is_known], has[is_known])
        positives = slope * scores[has] + bias
        cuts[name], levels[name] = absence_cut(positives, seen.groups[has], aims.miss)
    calibration = Calibration(
        **aims.model_dump(include=set(Aims.model_fields)),
        kind=MULTI_LABEL,
        basis=raw.rule,
        clients=cohort.identity,
        revision=REVISION,
        images=len(marks),
        temperature=1,
        scalings=scalings,
        cuts=cuts,
        cut=0,
        levels=levels,
        **(limits or unknown_limits(raw.familiarity, None, seen.groups)),
    )
    probabilities = FindingsDecider(calibration, cohort).probabilities(raw.probabilities)
    bars = _bars(cohort.labels, probabilities, marks, seen.groups, aims.error)
    decider = FindingsDecider(calibration.model_copy(update=bars), cohort)
    return Fit(decider, decider(raw))


def absence_cut(positives: Floats, groups: Integers, miss: float) -> tuple[float, float]:
    """The probability under which a finding is absent, and the share of its images that pass.

    `positives` are the log-odds of the images that have it, and `groups` their patients. Where
    those are too few for `miss`, even the lowest would miss more, so the cut goes below it, to
    where a normal distribution would miss half as much. Real scores have longer tails.
    """
    shares = group_weights(groups, len(positives))
    if (count := round(shares.sum())) < _LEAST_POSITIVES:
        return 0, 1
    bound, level = lower_bound(positives, groups, miss)
    if count < images_needed(miss):
        mean = shares @ positives / count
        spread = math.sqrt(shares @ (positives - mean) ** 2 / (count - 1) * (1 + 1 / count))
        bound = min(bound, mean - student_quantile(miss / 2, count - 1) * spread)
    # What is more likely present than not is never absent.
    return min(float(sigmoid(np.array(bound))) * ROUNDING, LEAST_PRESENT), level


def _bars(
    findings: Sequence[str], probabilities: Floats, marks: Marks, groups: Integers, error: float
) -> dict[str, Any]:
    """What else `present` needs to keep to the error, and why a finding never is."""
    answers = np.argwhere((probabilities >= LEAST_PRESENT) & (marks != NOT_KNOWN))
    # A patient's images go the same way, so any one answer about a finding stands for them all.
    answers = np.random.default_rng(0).permutation(answers)
    _, firsts = np.unique([groups[answers[:, 0]], answers[:, 1]], return_index=True, axis=1)
    rows, columns = answers[firsts].T
    bars = sure_bars(columns, probabilities[rows, columns], marks[rows, columns] == 0, error)
    never_sure = {}
    for column, name in enumerate(findings):
        right = int(marks[rows, columns][columns == column].sum())
        if min(len(set(groups[marks[:, column] == mark])) for mark in (0, 1)) < _LEAST_POSITIVES:
            never_sure[name] = "the calibration has too few images or patients with it, or without"
        elif not right or bars.get(column) == math.inf:
            never_sure[name] = f"no cut shows that {100 * (1 - error):g}% of such answers are right"
    finite = {findings[column]: bar for column, bar in bars.items() if bar < math.inf}
    return {"bars": finite, "never_sure": never_sure}
