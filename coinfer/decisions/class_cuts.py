"""A single-label calibration from the sites' counts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.decisions.calibration import Aims, Calibration
from coinfer.decisions.class_counts import MISFITS, TRUTHS
from coinfer.decisions.conformal import MISFITS_GIVEN_UP, ROUNDING
from coinfer.decisions.counts import PROBABILITIES, Sheet, Tally
from coinfer.decisions.from_counts import (
    MARGIN,
    each_answer,
    is_heard,
    least_familiarity,
    of_label,
    upper_limit,
    useful,
)
from coinfer.decisions.observations import LEAST_IMAGES
from coinfer.decisions.sure_bars import sure_bars
from coinfer.strategies.ridge.pooled_head import PooledHead


def sets_cuts(site: Sheet, aims: Aims) -> bool:
    """Whether a site's counts help to set the flag, or else some class's cut."""
    if aims.normal:
        return is_heard(site.tally("abnormal"))
    truths = site.tally("truths")
    return any(is_heard(truths.part(column)) for column in np.flatnonzero(site.held).tolist())


def _lower_cut(scores: Tally, grid: Floats, error: float) -> tuple[float, float]:
    """The edge under the ⌊error · (n + 1)⌋-th smallest score, and the share that this covers."""
    images = max(scores.images, 1)
    rank = max(math.floor(round(error * (images + 1), 9)), 1)
    reached = scores.values.cumsum() + MARGIN * np.sqrt(scores.noise.cumsum()) > rank - 0.5
    return float(grid[reached.argmax()]), math.floor(100 * (1 - rank / (images + 1))) / 100


def cuts(
    sites: Sequence[Sheet], head: PooledHead, aims: Aims, without: int | None
) -> dict[str, Any]:
    rows = [site.tally("truths", 0, without) for site in sites]
    columns = np.flatnonzero(head.held).tolist()
    truths = {head.labels[column]: useful(of_label(sites, rows, column)) for column in columns}
    every = Tally.total(list(truths.values()))
    images, (common, _) = max(round(every.images), 1), _lower_cut(every, TRUTHS, aims.error)
    cuts, levels, never_sure = {}, {}, {}
    for label, own in truths.items():
        cut, levels[label] = _lower_cut(own, TRUTHS, aims.error)
        if not own.is_enough:
            cut, levels[label], never_sure[label] = common, 0, "the sites hold out too few of it"
        cuts[label] = min(cut * ROUNDING, 1 - aims.error)
    flag_cut = flag_level = None
    abnormal = useful([site.tally("abnormal", 0, without) for site in sites])
    if aims.normal and abnormal.is_enough:
        cut, level = _lower_cut(abnormal, PROBABILITIES, aims.miss)
        # No cut flags every image as one of zero does, but lets a normal image keep its label.
        if cut:
            flag_cut, flag_level = min(cut * ROUNDING, 0.5), level
    return {
        "images": images,
        "cuts": cuts,
        "cut": min(common * ROUNDING, 1 - aims.error),
        "levels": levels,
        "never_sure": never_sure,
        "flag_cut": flag_cut,
        "flag_level": flag_level,
        "least_familiarity": least_familiarity(sites, head, without),
    }


def bars(
    sites: Sequence[Sheet], head: PooledHead, calibration: Calibration, without: int | None
) -> dict[str, Any]:
    """What else `sure` needs."""
    # Any site's image may get any label.
    rows = [site.tally("sure", 0, without) for site in sites]
    answers = [useful([own.part(c) for own in rows]).values for c in range(len(head.labels))]
    labels, right, bins = each_answer(np.clip(answers, 0, None))
    bars = sure_bars(labels, PROBABILITIES[bins], right == 0, calibration.error)
    why = f"the sites' counts do not show {100 * (1 - calibration.error):g}% right answers"
    doubted = {
        head.labels[column]: why
        for column in np.flatnonzero(head.held).tolist()
        if bars.get(column) == math.inf or not right[labels == column].any()
    }
    misfits, most = useful([site.tally("misfits", 1, without) for site in sites]), math.inf
    if misfits.images >= LEAST_IMAGES:
        most = upper_limit(misfits, MISFITS, max(MISFITS_GIVEN_UP * misfits.images, 1))
    return {
        "bars": {head.labels[column]: bar for column, bar in bars.items() if bar < math.inf},
        "never_sure": doubted | calibration.never_sure,
        "most_misfit": most if most < math.inf else None,
    }
