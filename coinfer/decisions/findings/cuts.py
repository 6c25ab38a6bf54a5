"""A multi-label calibration from the sites' counts. One step gives all of it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.decisions.calibration import Aims
from coinfer.decisions.conformal import ROUNDING
from coinfer.decisions.counts import COARSE, Sheet, Tally
from coinfer.decisions.findings.counts import CENTRES, EDGES
from coinfer.decisions.findings.decider import LEAST_PRESENT
from coinfer.decisions.findings.fitting import absence_cut
from coinfer.decisions.from_counts import (
    each_answer,
    is_heard,
    least_familiarity,
    lower_limit,
    of_label,
    useful,
)
from coinfer.decisions.numerics import log_odds, platt_scaling, sigmoid
from coinfer.decisions.observations import images_needed
from coinfer.decisions.sure_bars import sure_bars
from coinfer.strategies.ridge.pooled_head import PooledHead

_SPECKS = 2.0
"""A bin under so many deviations of its noise is taken to be empty, where that is the safe side."""


def sets_cuts(site: Sheet, aims: Aims) -> bool:
    """Whether a site's counts help to set the cut of each finding that it labels."""
    patients = site.tally("patients")
    return all(is_heard(patients.part(column)) for column in np.flatnonzero(site.held).tolist())


def cuts(
    sites: Sequence[Sheet], head: PooledHead, aims: Aims, without: int | None
) -> dict[str, Any]:
    patients, marks, centred = (
        [site.tally(name, at, without) for site in sites]
        for name, at in [("patients", 0), ("marks", 0), ("marks", 0.5)]
    )
    scalings, cuts, levels, never_sure = {}, {}, {}, {}
    logits, answers = np.zeros((len(head.labels), len(EDGES))), []
    for column, name in enumerate(head.labels):
        positives = useful(of_label(sites, patients, column))
        both, (slope, bias) = _of_both_sides(of_label(sites, centred, column)), (1.0, 0.0)
        if positives.is_enough and (both.sum(1) > 0).all():
            scores, has = np.tile(log_odds(CENTRES), 2), np.arange(both.size) >= len(CENTRES)
            slope, bias = scalings[name] = platt_scaling(scores, has, both.ravel())
        else:
            never_sure[name] = "the sites hold out too few patients with it, or without"
        logits[column] = slope * log_odds(EDGES) + bias
        own = of_label(sites, marks, column)
        with_it = useful([site.part(1) for site in own])
        cuts[name], levels[name] = _absence_cut(positives, with_it, logits[column], aims.miss)
        answers.append(_answers(own, positives) * (name in scalings))
    step = COARSE if any(site.counts.sigma for site in sites) else 1
    bars = _bars(np.array(answers), sigmoid(logits), step, aims.error)
    why = (
        f"the sites' counts do not show that {100 * (1 - aims.error):g}% of such answers are right"
    )
    by_name = dict(zip(head.labels, bars, strict=True))
    images = useful([site.tally("distances", 0, without) for site in sites]).images
    return {
        "images": max(round(images), 1),
        "scalings": scalings,
        "cuts": cuts,
        "levels": levels,
        "bars": {name: bar for name, bar in by_name.items() if bar < math.inf},
        "never_sure": {name: why for name, bar in by_name.items() if bar == math.inf} | never_sure,
        "least_familiarity": least_familiarity(sites, head, without),
    }


def _without_specks(tally: Tally) -> Floats:
    return np.where(tally.values > _SPECKS * np.sqrt(tally.noise), tally.values, 0)


def _of_both_sides(sites: Sequence[Tally]) -> Floats:
    """[has it, bins]. Noise in the empty bins would flatten a slope, so each side is gathered."""
    total = np.zeros(sites[0].values.shape)
    for site in sites:
        if is_heard(site.part(0)) and is_heard(site.part(1)):
            clear = _without_specks(site)
            total += clear * (site.values.sum(1) / clear.sum(1).clip(1e-9))[:, None]
    return total


def _absence_cut(
    patients: Tally, images: Tally, logits: Floats, miss: float
) -> tuple[float, float]:
    """As `absence_cut`. `logits` are the calibrated ones of the bins' lower edges."""
    if not patients.is_enough:
        return 0, 1
    count, below = patients.images, patients.values.cumsum()
    place, level = lower_limit(patients, images, miss)
    cut = min(float(sigmoid(logits[place])) * ROUNDING, LEAST_PRESENT) if place else 0
    if round(count) < images_needed(miss):
        bins = (below >= np.arange(round(count))[:, None] + 0.499).argmax(1)
        cut = min(cut, absence_cut(logits[bins], np.arange(len(bins)), miss)[0])
    return cut, level


def _answers(sites: Sequence[Tally], patients: Tally) -> Floats:
    """[right, bins]; of `present`, were it said in each bin. Noise may only add wrong ones.

    A patient's images go the same way, so they are worth only as many as have the finding.
    """
    total = np.zeros(sites[0].values.shape)
    for site in sites:
        if is_heard(site.part(1)):
            total += [site.values[0].clip(0), _without_specks(site)[1]]
    worth = min(patients.images / max(total[1].sum(), 1), 1)
    wrong, right = (worth * total[:, ::-1]).cumsum(1).round(6)
    return np.diff([np.ceil(wrong), np.floor(right)], prepend=0)[:, ::-1]


def _bars(answers: Floats, edges: Floats, step: int, error: float) -> list[float]:
    """The least probability of `present` for each finding, or ∞. It is the edge of a whole bin.

    `edges: [findings, bins]` are calibrated, and a site's bins are at most `step` of them wide.
    """
    is_likely = (edges[:, ::step] >= LEAST_PRESENT).repeat(step, 1)
    columns, right, bins = each_answer(answers * is_likely[:, None])
    bars = sure_bars(columns, edges[columns, bins], right == 0, error)
    return [
        max(bars.get(column, 0), float(own[is_likely[column]][0]) * ROUNDING, LEAST_PRESENT)
        if right[columns == column].any()
        else math.inf
        for column, own in enumerate(edges)
    ]
