"""Setting the threshold on parts that no site has in its bank: good ones, and perhaps some bad."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.core.anomaly_results import ANOMALOUS, AnomalyResult
from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.kinds import ANOMALY
from coinfer.core.labels import LabelSpace
from coinfer.decisions.anomaly.decider import AnomalyDecider
from coinfer.decisions.bounds import likeness_in, lower_bound
from coinfer.decisions.calibration import Aims, Calibration
from coinfer.decisions.conformal import ROUNDING
from coinfer.decisions.deciding import Fit
from coinfer.decisions.numerics import platt_scaling
from coinfer.decisions.observations import Observations, images_needed, least_images
from coinfer.decisions.sure_bars import sure_bars
from coinfer.errors import InvalidInput
from coinfer.strategies.rule import REVISION

PROBE = "(made-up defect)"
"""The truth of a good image with a mark painted on it. It serves the screening alone."""
_CALM, _WARM = 0.9, 0.95
"""A heat map shows this quantile of good parts' patches as 0, and that of their peaks as a half."""
_LEAST_SPREAD = 1e-3


def sides(truths: Sequence[str], normal: str) -> tuple[Mask, Mask]:
    """[images] each: whether it is good, and whether it is really bad."""
    is_good = LabelSpace([normal]).positions(truths) == 0
    return is_good, ~is_good & np.not_equal(truths, PROBE)


def check_enough(truths: Sequence[str], aims: Aims) -> None:
    good, bad = (int(side.sum()) for side in sides(truths, aims.normal))
    if aims.balanced:
        raise InvalidInput("--balanced has no meaning for an anomaly task; drop it")
    if good < (least := least_images(aims.error)):
        raise InvalidInput(
            f"--error {aims.error:g} needs at least {least} images of the class {aims.normal!r} "
            f"that no site has in its bank, and there are {good}; give more"
        )
    if aims.per_class and bad < images_needed(aims.miss):
        raise InvalidInput(
            f"--per-class at --miss {aims.miss:g} needs {images_needed(aims.miss)} bad images, and "
            f"there are {bad}; give more, raise --miss or drop --per-class"
        )


def _check_probes(scores: Floats, is_good: Mask, is_probe: Mask) -> None:
    if is_probe.any() and np.median(scores[is_probe]) <= np.quantile(scores[is_good], 0.1):
        raise InvalidInput(
            "made-up defects score no higher than good parts, as when a site answers 0 for "
            "everything; find it with `coinfer predict --explain`, and stop it"
        )


def _highest_good(scores: Floats, groups: Integers, error: float) -> float:
    """A needlessly high one hides defects, so a lot counts as one only as far as it is alike."""
    bound = lower_bound(-scores, groups, error, likeness_in(scores, groups))
    return -bound.score / ROUNDING


def calibrate(
    seen: Observations, aims: Aims, absent: Sequence[str] = (), limits: dict[str, Any] | None = None
) -> Fit:
    """Bad images only ever lower the threshold, as the next defect may be fainter than they are."""
    raw, (is_good, is_bad) = seen.result, sides(seen.truths, aims.normal)
    assert isinstance(raw, AnomalyResult) and raw.heat is not None  # noqa: PT018
    check_enough(seen.truths, aims.model_copy(update={"per_class": False}))
    _check_probes(raw.scores, is_good, ~is_good & ~is_bad)
    good = raw.scores[is_good]
    threshold, level = _highest_good(good, seen.groups[is_good], aims.error), None
    # With no bad image there is no probability to fit, so even odds are put at the threshold.
    slope = 3 / max(threshold - float(np.median(good)), _LEAST_SPREAD)
    scaling, is_real = (slope, -slope * threshold), is_good | is_bad
    if is_bad.any():
        lowest, level = lower_bound(raw.scores[is_bad], seen.groups[is_bad], aims.miss)
        threshold = min(threshold, lowest * ROUNDING - 1e-9)
        scaling = platt_scaling(raw.scores[is_real].astype(float), is_bad[is_real])
    calm, warm = np.quantile(raw.heat[is_good], _CALM), np.quantile(raw.heat[is_good].max(1), _WARM)
    calibration = Calibration(
        **aims.model_dump(include=set(Aims.model_fields)),
        kind=ANOMALY,
        basis=raw.rule,
        clients=seen.cohort.identity,
        revision=REVISION,
        images=is_real.sum(),
        temperature=1,
        scalings={ANOMALOUS: scaling},
        cuts=dict.fromkeys(seen.cohort.labels, 0),
        cut=0,
        flag_level=level,
        threshold=threshold,
        heat_range=(calm, calm + 2 * max(warm - calm, _LEAST_SPREAD)),
        least_familiarity=_least_familiarity(raw.familiarity[is_good]),
    )
    bars = _bars(AnomalyDecider(calibration), raw.scores[is_real], is_bad[is_real])
    decider = AnomalyDecider(calibration.model_copy(update=bars))
    return Fit(decider, decider(raw))


def _least_familiarity(good: Floats) -> float:
    """As far again below the plainest good part as that is below most, so it seldom errs."""
    least = float(good.min())
    return max(least - max(float(np.median(good)) - least, _LEAST_SPREAD), least / 2)


def _bars(decider: AnomalyDecider, scores: Floats, is_bad: Mask) -> dict[str, Any]:
    """The least probability of each `sure` label, or why it never is."""
    calibration = decider.calibration
    labels, needed = (calibration.normal, ANOMALOUS), images_needed(calibration.error)
    if is_bad.sum() < needed:
        why = f"that needs {needed} bad images in the calibration"
        return {"never_sure": dict.fromkeys(labels, why)}
    columns = 1 * (scores > decider.threshold)
    own = decider.probabilities(scores)[np.arange(len(scores)), columns]
    rows = own >= 0.5
    found = sure_bars(columns[rows], own[rows], (columns != is_bad)[rows], calibration.error)
    bars = {labels[c]: found.get(c, 0.5) for c in np.unique(columns[rows]).tolist()}
    bars = {label: bar for label, bar in bars.items() if bar < math.inf}
    why = f"no cut shows {100 * (1 - calibration.error):g}% right answers"
    return {"bars": bars, "never_sure": {label: why for label in labels if label not in bars}}
