"""A single-label calibration from the sites' counts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.decisions.calibration import Aims, Calibration
from coinfer.decisions.class_counts import MISFITS, TRUTHS
from coinfer.decisions.conformal import MISFITS_GIVEN_UP, ROUNDING
from coinfer.decisions.counts import PROBABILITIES, Sheet, Tally
from coinfer.decisions.from_counts import (
    each_answer,
    is_heard,
    least_familiarity,
    lower_limit,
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
        return is_heard(site.tally("abnormal patients"))
    truths = site.tally("truths")
    return any(is_heard(truths.part(column)) for column in np.flatnonzero(site.held).tolist())


def _tallies(
    sites: Sequence[Sheet], name: str, under_noise: str, without: int | None
) -> list[Tally]:
    """A site with noise sends one table of each pair, which goes by patients."""
    return [site.tally(under_noise if site.counts.sigma else name, 0, without) for site in sites]


def cuts(
    sites: Sequence[Sheet], head: PooledHead, aims: Aims, without: int | None
) -> dict[str, Any]:
    def by_class(name: str) -> dict[str, Tally]:
        rows, columns = _tallies(sites, name, "truths", without), np.flatnonzero(head.held).tolist()
        return {head.labels[column]: useful(of_label(sites, rows, column)) for column in columns}

    def cut_of(patients: Tally, images: Tally) -> tuple[float, float]:
        place, level = lower_limit(patients, images, aims.error)
        return min(float(TRUTHS[place]) * ROUNDING, 1 - aims.error), level

    patients, images = by_class("truths of patients"), by_class("truths")
    every = Tally.total(list(images.values()))
    common, _ = cut_of(Tally.total(list(patients.values())), every)
    cuts, levels, never_sure = {}, {}, {}
    for label, own in patients.items():
        cuts[label], levels[label] = cut_of(own, images[label]) if own.is_enough else (common, 0)
        if not own.is_enough:
            never_sure[label] = "the sites hold out too few patients with it"
    return {
        "images": max(round(every.images), 1),
        "cuts": cuts,
        "cut": common,
        "levels": levels,
        "never_sure": never_sure,
        "least_familiarity": least_familiarity(sites, head, without),
    } | _flag(sites, aims, without)


def _flag(sites: Sequence[Sheet], aims: Aims, without: int | None) -> dict[str, float | None]:
    patients, images = (
        useful(_tallies(sites, name, "abnormal patients", without))
        for name in ("abnormal patients", "abnormal")
    )
    place, level = lower_limit(patients, images, aims.miss)
    # No cut flags every image as one of zero does, but lets a normal image keep its label.
    if not (aims.normal and patients.is_enough and place):
        return {"flag_cut": None, "flag_level": None}
    return {"flag_cut": min(float(PROBABILITIES[place]) * ROUNDING, 0.5), "flag_level": level}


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
