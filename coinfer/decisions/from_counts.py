"""Fitting a calibration on the sites' counts, where `conformal` fits one on images.

A cut falls on the edge of a bin, and on its safe side. Noise moves a class's cut and the
flag's further that way.
"""

import math
from collections.abc import Sequence

import numpy as np

from coinfer.core.arrays import Floats, Mask
from coinfer.decisions.calibration import Aims, Calibration
from coinfer.decisions.conformal import MISFITS_GIVEN_UP, ROUNDING
from coinfer.decisions.counts import (
    COARSE,
    DISTANCES,
    MISFITS,
    PROBABILITIES,
    TRUTHS,
    Counts,
    Tally,
)
from coinfer.decisions.observations import LEAST_IMAGES
from coinfer.decisions.oddness import unknown_rank
from coinfer.decisions.sure_bars import sure_bars
from coinfer.strategies.ridge.pooled_head import PooledHead
from coinfer.strategies.ridge.sum import Sum
from coinfer.strategies.rule import REVISION

_MARGIN = 1.3
"""In deviations of the noise. A cut is then on the safe side nine times in ten."""
_UPPER_MARGIN = 2.5
"""An upper limit is looked for over many empty bins, each of which may seem to reach it."""
_TAIL_BINS = 2 * COARSE
_HEARD = 3.0
"""Deviations of its noise that a site's images must exceed."""
_MOST_ANSWERS = 10**6


def _is_heard(tally: Tally) -> bool:
    """False for counts that are lost in their noise, and so would only spoil the others'."""
    return tally.images >= _HEARD * math.sqrt(tally.noise.sum())


def _useful(tallies: Sequence[Tally]) -> Tally:
    return Tally.total([Tally(*(0 * x for x in tallies[0])), *filter(_is_heard, tallies)])


def sets_cuts(counts: Counts, held: Mask, has_normal: bool) -> bool:
    """Whether a site's counts help to set the flag, or else some class's cut."""
    if has_normal:
        return _is_heard(Tally.of(counts, "cuts", "abnormal", len(held), 0, None))
    truths = Tally.of(counts, "cuts", "truths", len(held), 0, None)
    return any(_is_heard(truths.part(column)) for column in np.flatnonzero(held).tolist())


def _lower_cut(scores: Tally, grid: Floats, error: float) -> tuple[float, float]:
    """The edge under the ⌊error · (n + 1)⌋-th smallest score, and the share that this covers."""
    images = max(scores.images, 1)
    rank = max(math.floor(round(error * (images + 1), 9)), 1)
    reached = scores.values.cumsum() + _MARGIN * np.sqrt(scores.noise.cumsum()) > rank - 0.5
    return float(grid[reached.argmax()]), math.floor(100 * (1 - rank / (images + 1))) / 100


def _upper_limit(scores: Tally, grid: Floats, rank: float) -> float:
    """The edge over the score of this rank from the top, or ∞."""
    margins = _UPPER_MARGIN * np.sqrt(scores.noise[::-1].cumsum())
    place = int(np.argmax(scores.values[::-1].cumsum() - margins > rank - 0.5))
    # Noise has then hidden the tail, and this is the edge of the bulk.
    place -= _TAIL_BINS * bool(margins[place] > rank)
    return float(np.r_[math.inf, grid[::-1]][max(place, 0)])


Sites = Sequence[tuple[Counts, Mask]]
"""Each one's counts, and the classes that it may have images of. Its other rows are mere noise."""


def _by_class(sites: Sites, tallies: Sequence[Tally], column: int) -> Tally:
    pairs = zip(tallies, sites, strict=True)
    return _useful([Tally(*(x[column] * held[column] for x in own)) for own, (_, held) in pairs])


def with_cuts(
    sites: Sites, head: PooledHead, aims: Aims, clients: dict[str, str], without: int | None = None
) -> Calibration:
    """From the step `cuts`: of all folds, or `without` one."""

    def tallies(name: str, at: float = 0.0) -> list[Tally]:
        return [
            Tally.of(counts, "cuts", name, len(head.labels), at, without) for counts, _ in sites
        ]

    rows, columns = tallies("truths"), np.flatnonzero(head.held).tolist()
    truths = {head.labels[column]: _by_class(sites, rows, column) for column in columns}
    every = Tally.total(list(truths.values()))
    images, (common, _) = max(round(every.images), 1), _lower_cut(every, TRUTHS, aims.error)
    cuts, levels, never_sure = {}, {}, {}
    for label, own in truths.items():
        cut, levels[label] = _lower_cut(own, TRUTHS, aims.error)
        if not own.is_enough:
            cut, levels[label], never_sure[label] = common, 0, "the sites hold out too few of it"
        cuts[label] = min(cut * ROUNDING, 1 - aims.error)
    flag_cut = flag_level = None
    if aims.normal and (abnormal := _useful(tallies("abnormal"))).is_enough:
        cut, level = _lower_cut(abnormal, PROBABILITIES, aims.miss)
        # No cut flags every image as one of zero does, but lets a normal image keep its label.
        if cut:
            flag_cut, flag_level = min(cut * ROUNDING, 0.5), level
    distances = _useful(tallies("distances", at=1))
    ranked = min(max(round(distances.images), 1), _MOST_ANSWERS)
    farthest = _upper_limit(
        distances, DISTANCES, max(unknown_rank(ranked) * distances.images / ranked, 1)
    )
    # Where noise hides the limit, it lies at the familiarity of a half.
    least = head.subspace.familiarity_at(np.array(farthest)).item() if farthest < math.inf else 0.5
    return Calibration(
        **aims.model_dump(),
        basis=Sum.name,
        clients=clients,
        revision=REVISION,
        images=images,
        temperature=1,
        cuts=cuts,
        cut=min(common * ROUNDING, 1 - aims.error),
        levels=levels,
        never_sure=never_sure,
        flag_cut=flag_cut,
        flag_level=flag_level,
        least_familiarity=least,
    )


def with_bars(
    sites: Sequence[Counts], head: PooledHead, calibration: Calibration, without: int | None = None
) -> Calibration:
    """The same with what else `sure` needs, from the step `bars`."""

    def tallies(name: str, at: float = 0.0) -> list[Tally]:
        return [Tally.of(counts, "bars", name, len(head.labels), at, without) for counts in sites]

    # Any site's image may get any label.
    rows = tallies("sure")
    answers = np.array(
        [_useful([own.part(c) for own in rows]).values for c in range(len(head.labels))]
    ).clip(0)
    answers = (answers * min(1, _MOST_ANSWERS / max(answers.sum(), 1))).round().astype(int)
    labels, right, bins = np.repeat(np.argwhere(answers), answers[answers > 0], 0).T
    bars = sure_bars(labels, PROBABILITIES[bins], right == 0, calibration.error)
    why = f"the sites' counts do not show {100 * (1 - calibration.error):g}% right answers"
    doubted = {
        head.labels[column]: why
        for column in np.flatnonzero(head.held).tolist()
        if bars.get(column) == math.inf or not answers[column, 1].any()
    }
    misfits, most = _useful(tallies("misfits", at=1)), math.inf
    if misfits.images >= LEAST_IMAGES:
        most = _upper_limit(misfits, MISFITS, max(MISFITS_GIVEN_UP * misfits.images, 1))
    update = {
        "bars": {head.labels[column]: bar for column, bar in bars.items() if bar < math.inf},
        "never_sure": doubted | calibration.never_sure,
        "most_misfit": most if most < math.inf else None,
    }
    return calibration.model_copy(update=update)
