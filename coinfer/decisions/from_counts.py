"""Fitting a calibration on the sites' counts, where `cases.calibrate` fits one on images.

A cut falls on the edge of a bin, and on its safe side. Noise moves it further that way.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats, Integers
from coinfer.decisions.calibration import Aims, Calibration
from coinfer.decisions.counts import COARSE, DISTANCES, FOLDS, Sheet, Tally, by_band, sizes_in
from coinfer.decisions.observations import least_images
from coinfer.decisions.oddness import unknown_rank
from coinfer.strategies.ridge.pooled_head import PooledHead
from coinfer.strategies.rule import REVISION

_MARGIN = 1.3
"""In deviations of the noise. A cut is then on the safe side nine times in ten."""
_UPPER_MARGIN = 2.5
"""An upper limit is looked for over many empty bins, each of which may seem to reach it."""
_TAIL_BINS = 2 * COARSE
_HEARD = 3.0
"""Deviations of its noise that a site's images must exceed."""
_MOST_ANSWERS = 10**6
_FITS = (None, *range(FOLDS))
"""The calibration that will answer is of all folds, and each that measures it lacks one."""

Fitting = Callable[[Sequence[Sheet], PooledHead, Calibration, int | None], dict[str, Any]]
"""The fields that one step's counts add to a calibration: of all folds, or without one."""


def first_fits(
    fit: Fitting, sites: Sequence[Sheet], head: PooledHead, aims: Aims, clients: dict[str, str]
) -> list[Calibration]:
    """From the step `cuts`, one for each of `_FITS`, unless the sites hold out too few images."""
    blank = Calibration(
        **aims.model_dump(),
        kind=head.kind,
        basis=head.rule,
        clients=clients,
        revision=REVISION,
        images=1,
        temperature=1,
        cuts=dict.fromkeys(head.labels, 0),
        cut=0,
        least_familiarity=0,
    )
    # A site with noise counts no cases, and the others' cuts might not hold there.
    bands = {} if any(site.counts.sigma for site in sites) else by_band(sites)
    blanks = {
        band: blank.model_copy(update={"sizes": sizes_in(own)}) for band, own in bands.items()
    }
    whole = _refitted(fit, sites, head, _with_cases(blank, blanks), None)
    if not _has_enough(whole):
        return []
    cases = {band: blanks[band] for band, own in whole.cases.items() if _is_as_good(own, whole)}
    return next_fits(fit, sites, head, [_with_cases(blank, cases)] * len(_FITS))


def next_fits(
    fit: Fitting, sites: Sequence[Sheet], head: PooledHead, fits: Sequence[Calibration]
) -> list[Calibration]:
    return [_refitted(fit, sites, head, *each) for each in zip(fits, _FITS, strict=True)]


def _with_cases(calibration: Calibration, cases: dict[int, Calibration]) -> Calibration:
    return calibration.model_copy(update={"cases": cases})


def _refitted(
    fit: Fitting, sites: Sequence[Sheet], head: PooledHead, before: Calibration, without: int | None
) -> Calibration:
    cases = {
        band: _refitted(fit, own, head, before.cases[band], without)
        for band, own in by_band(sites).items()
        if band in before.cases
    }
    return _with_cases(before.model_copy(update=fit(sites, head, before, without)), cases)


def _has_enough(calibration: Calibration) -> bool:
    return calibration.images >= least_images(calibration.error)


def _is_as_good(of_cases: Calibration, of_images: Calibration) -> bool:
    """With few cases, the images' own cuts miss less, or clear more."""
    has_cuts = all(of_cases.cuts[label] or not cut for label, cut in of_images.cuts.items())
    level = math.floor(100 * (1 - of_images.miss)) / 100 if of_images.flag_level else 0
    return _has_enough(of_cases) and has_cuts and (of_cases.flag_level or 0) >= level


def is_heard(tally: Tally) -> bool:
    """False for counts that are lost in their noise, and so would only spoil the others'."""
    return tally.images >= _HEARD * math.sqrt(tally.noise.sum())


def _clarity(tally: Tally) -> float:
    return tally.images / max(math.sqrt(tally.noise.sum()), 1e-9)


def useful(tallies: Sequence[Tally]) -> Tally:
    return Tally.total([Tally(*(0 * x for x in tallies[0])), *filter(is_heard, tallies)])


def of_label(sites: Sequence[Sheet], tallies: Sequence[Tally], column: int) -> list[Tally]:
    """Each site's row for a label, which is empty where it would be mere noise."""
    pairs = zip(tallies, sites, strict=True)
    return [Tally(*(x[column] * site.held[column] for x in own)) for own, site in pairs]


def each_answer(counts: Floats) -> Integers:
    """[axes, answers]; a table's places, each as often as it was counted."""
    whole = (counts * min(1, _MOST_ANSWERS / max(counts.sum(), 1))).round().astype(int)
    return np.repeat(np.argwhere(whole), whole[whole > 0], 0).T


def lower_limit(patients: Tally, images: Tally, error: float) -> tuple[int, float]:
    """As `lower_bound`: the bin that it lies in, and the share that reaches that.

    A site with noise weighs patients in both, so its `images` would only add their noise.
    """

    def place(scores: Tally, newcomer: float) -> int:
        below = scores.values.cumsum() + _MARGIN * np.sqrt(scores.noise.cumsum())
        return int(np.argmax(below > max(error * (scores.images + newcomer) - newcomer, 0) + 1e-6))

    lowest, missed = place(patients, 1), max(error, 1 / (max(patients.images, 1) + 1))
    if images.images and not images.noise.any():
        lowest = min(lowest, place(images, images.clustered.sum() / images.images))
    return lowest, math.floor(round(100 * (1 - missed), 6)) / 100


def upper_limit(scores: Tally, grid: Floats, rank: float) -> float:
    """The edge over the score of this rank from the top, or ∞."""
    margins = _UPPER_MARGIN * np.sqrt(scores.noise[::-1].cumsum())
    place = int(np.argmax(scores.values[::-1].cumsum() - margins > rank - 0.5))
    # Noise has then hidden the tail, and this is the edge of the bulk.
    place -= _TAIL_BINS * bool(margins[place] > rank)
    return float(np.r_[math.inf, grid[::-1]][max(place, 0)])


def least_familiarity(sites: Sequence[Sheet], head: PooledHead, without: int | None) -> float:
    each = [site.tally("distances", 1, without) for site in sites]
    # Sites that are each lost in their noise may be heard together.
    distances = max(useful(each), useful([Tally.total(each)]), key=_clarity)
    ranked = min(max(round(distances.images), 1), _MOST_ANSWERS)
    rank = max(unknown_rank(ranked) * distances.images / ranked, 1)
    farthest = upper_limit(distances, DISTANCES, rank)
    # Where noise hides the limit, it lies at the familiarity of a half.
    return head.subspace.familiarity_at(np.array(farthest)).item() if farthest < math.inf else 0.5
