"""Fitting a single-label calibration on labelled images that no client trained on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.decisions import CLEARED, SURE, UNSURE
from coinfer.core.labels import LabelSpace
from coinfer.decisions.absence import MOST_SURE, AbsenceTest
from coinfer.decisions.balancing import Balancing
from coinfer.decisions.bounds import lower_bound
from coinfer.decisions.calibration import Aims, Calibration
from coinfer.decisions.decider import Decider, rescaled, tempered
from coinfer.decisions.deciding import Fit
from coinfer.decisions.numerics import log_odds, out_of_fold, platt_scaling, softmax
from coinfer.decisions.observations import LEAST_IMAGES, Observations, check_enough, images_needed
from coinfer.decisions.oddness import unknown_limits
from coinfer.decisions.sure_bars import sure_bars
from coinfer.strategies.rule import REVISION

_TEMPERATURES = 0.01, 100.0
_BISECTIONS = 20
MISFITS_GIVEN_UP = 0.08
"""The share of right `sure` answers that is given up to catch classes that nobody holds."""
ROUNDING = 1 - 1e-4
"""An equal probability must pass a cut, however the next batch is rounded."""


def calibrate(
    seen: Observations, aims: Aims, absent: Sequence[str] = (), limits: dict[str, Any] | None = None
) -> Fit:
    """Images of classes that no client holds choose no cut, and count against `sure`.

    The `absent` classes are those whose holders are away. Where each row is a case, `limits`
    are those for `unknown`.
    """
    cohort, raw, rows = seen.cohort, seen.result, np.flatnonzero(seen.targets >= 0)
    check_enough(cohort, seen.targets, aims.error, per_class=False)
    targets, groups = seen.targets[rows], seen.groups[rows]
    temperature = _temperature(raw.probabilities[rows], targets)
    plain, scalings = tempered(raw.probabilities, temperature), {}
    column = int(cohort.label_space.positions([aims.normal])[0])
    if limits and column >= 0 and 0 < np.mean(is_normal := seen.targets == column) < 1:
        # The worst of many images looks abnormal more often than it is, which no temperature mends.
        scalings[aims.normal] = platt_scaling(log_odds(plain[:, column]), is_normal)
        plain = rescaled(plain, column, *scalings[aims.normal])
    probabilities, balancing = plain, None
    if aims.balanced:
        balancing, probabilities = _balanced(seen, probabilities, rows)
    appearance = None if raw.appearance is None else raw.appearance[rows]
    calibration = Calibration(
        **aims.model_dump(include=set(Aims.model_fields)),
        basis=raw.rule,
        clients=cohort.identity,
        revision=REVISION,
        images=len(seen.targets),
        temperature=temperature,
        balancing=balancing,
        scalings=scalings,
        **_class_cuts(seen, probabilities, aims.error),
        **(limits or unknown_limits(raw.familiarity[rows], appearance, groups)),
    )
    result = Decider(calibration, cohort).decide(plain, probabilities, raw)
    is_unknown = np.array(result.decision_names()) == "unknown"
    calibration = calibration.model_copy(update=_flag_cut(seen, plain, is_unknown, aims))
    result = Decider(calibration, cohort, aims.normal).decide(plain, probabilities, raw)
    assert result.decisions is not None
    sure, right = result.decisions == SURE, probabilities.argmax(1) == seen.targets
    if raw.misfit is not None and (sure & right).sum() >= LEAST_IMAGES:
        limit = float(np.quantile(raw.misfit[sure & right], 1 - MISFITS_GIVEN_UP)) / ROUNDING
        calibration = calibration.model_copy(update={"most_misfit": limit})
        sure &= raw.misfit <= limit
    absence, veto = None, ""
    if absent:
        positions = LabelSpace(absent).positions(seen.truths)
        images = [positions == position for position in range(len(absent))]
        if veto := _too_few(absent, images):
            sure[:] = False
            calibration = calibration.model_copy(update={"flag_cut": None, "flag_level": None})
        else:
            acted_on = sure if result.flags is None else sure | (result.flags == CLEARED)
            absence, passed = AbsenceTest.fit(probabilities, raw, images, acted_on, seen.groups)
            sure &= passed
    calibration = calibration.model_copy(update=_bars(seen, probabilities, sure, aims.error, veto))
    result = Decider(calibration, cohort, aims.normal).decide(plain, probabilities, raw)
    assert result.decisions is not None
    decisions = np.where((result.decisions == SURE) & ~sure, np.uint8(UNSURE), result.decisions)
    return Fit(
        Decider(calibration, cohort, aims.normal, absence), replace(result, decisions=decisions)
    )


def _temperature(probabilities: Floats, targets: Integers) -> float:
    """By log-likelihood. Platt's smoothed targets keep it above zero when every label is right."""
    # No temperature moves a zero.
    possible = probabilities[np.arange(len(targets)), targets] > 0
    probabilities, targets = probabilities[possible], targets[possible]
    if not len(targets):
        return 1.0
    logs = np.log(np.maximum(probabilities, 1e-45, dtype=np.float64))
    logs[probabilities == 0] = -1e4
    rows = np.arange(len(targets))
    rivals = logs.copy()
    rivals[rows, targets] = -np.inf
    rival = rivals.argmax(1)
    doubt = (probabilities[rows, rival] > 0) / (len(targets) + 2)
    aimed = np.sum((1 - doubt) * logs[rows, targets] + doubt * logs[rows, rival])
    # At the best temperature the expected log-probability is that of the targets.
    low, high = _TEMPERATURES
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        is_too_sharp = np.sum(softmax(logs / middle) * logs) > aimed
        low, high = (middle, high) if is_too_sharp else (low, middle)
    return math.sqrt(low * high)


def _balanced(
    seen: Observations, probabilities: Floats, rows: Integers
) -> tuple[Balancing, Floats]:
    """The balancing, and each image's probabilities from one that has not learnt from it."""
    own, targets = probabilities[rows], seen.targets[rows]

    def predict(known: Integers, asked: Integers) -> Floats:
        fold = Balancing.fit(seen.cohort, own[known], targets[known])
        return fold.laid_out(seen.cohort)(own[asked])

    balancing = Balancing.fit(seen.cohort, own, targets)
    balanced = balancing.laid_out(seen.cohort)(probabilities)
    balanced[rows] = out_of_fold(seen.groups[rows], predict)
    return balancing, balanced


def _lower_cut(of_truth: Floats, groups: Integers, error: float) -> tuple[float, float]:
    """The least probability of a true class that passes, and the share that this covers.

    Where nearly every label is right it would refuse answers of 99%, so 1 − error always passes.
    """
    bound, level = lower_bound(of_truth, groups, error)
    return min(bound * ROUNDING, 1 - error), level


def _class_cuts(seen: Observations, probabilities: Floats, error: float) -> dict[str, Any]:
    """Each class has its own, as in Mondrian conformal prediction."""
    targets, groups = seen.targets, seen.groups
    of_truth = probabilities[np.arange(len(targets)), targets]
    common, _ = _lower_cut(of_truth[targets >= 0], groups[targets >= 0], error)
    cuts, levels = {}, {}
    for column in np.flatnonzero(seen.cohort.held).tolist():
        label, own = seen.cohort.labels[column], targets == column
        found = _lower_cut(of_truth[own], groups[own], error) if own.any() else (common, 0)
        cuts[label], levels[label] = found
    return {"cut": common, "cuts": cuts, "levels": levels}


def _flag_cut(
    seen: Observations, probabilities: Floats, is_unknown: Mask, aims: Aims
) -> dict[str, float]:
    if not aims.normal or (column := seen.cohort.label_space.positions([aims.normal])[0]) < 0:
        return {}
    is_abnormal = LabelSpace([aims.normal]).positions(seen.truths) < 0
    if not is_abnormal.any():
        return {}
    scores = np.where(is_unknown, 1, 1 - probabilities[:, column]).clip(0)
    cut, level = _lower_cut(scores[is_abnormal], seen.groups[is_abnormal], aims.miss)
    # An image that is more likely abnormal than not is always flagged.
    return {"flag_cut": min(cut, 0.5), "flag_level": level}


def _too_few(absent: Sequence[str], images: Sequence[Mask]) -> str:
    for name, own in zip(absent, images, strict=True):
        if own.sum() < images_needed(MOST_SURE):
            return (
                f"nobody holds {name[:60]!r} now, and its {own.sum()} calibration images are too "
                f"few to tell it by; that needs {images_needed(MOST_SURE)}"
            )
    return ""


def _bars(
    seen: Observations, probabilities: Floats, sure: Mask, error: float, veto: str
) -> dict[str, Any]:
    """The bars, and why a class is never `sure`. `veto` is a reason that holds for all."""
    labels, guesses = seen.cohort.labels, probabilities.argmax(1)
    wrong = guesses != seen.targets
    bars = sure_bars(guesses[sure], probabilities.max(1)[sure], wrong[sure], error)
    images = np.bincount(seen.targets[seen.targets >= 0], minlength=len(labels))
    right = np.bincount(guesses[~wrong], minlength=len(labels))
    never_sure = {}
    for column in np.flatnonzero(seen.cohort.held).tolist():
        if veto or not images[column]:
            never_sure[labels[column]] = veto or "the calibration has no image of it"
        elif not right[column]:
            never_sure[labels[column]] = f"none of its {images[column]} images was labelled right"
        elif bars.get(column) == math.inf:
            own = sure & (guesses == column)
            never_sure[labels[column]] = (
                f"{np.sum(own & ~wrong)} of {own.sum()} answers with it as the only candidate were "
                f"right, and no cut shows {100 * (1 - error):g}%"
            )
    finite = {labels[column]: bar for column, bar in bars.items() if bar < math.inf}
    return {"bars": finite, "never_sure": never_sure}
