"""Fitting a calibration on the sites' counts, where `conformal` fits one on images.

A cut falls on the edge of a bin, and on its safe side. Noise moves it further that way.
"""

import math
from collections.abc import Sequence

import numpy as np

from coinfer.core.arrays import Floats, Mask
from coinfer.decisions.calibration import Aims, Calibration
from coinfer.decisions.conformal import MISFITS_GIVEN_UP, ROUNDING
from coinfer.decisions.counts import DISTANCES, MISFITS, PROBABILITIES, TRUTHS, Counts, Tally
from coinfer.decisions.observations import LEAST_IMAGES
from coinfer.decisions.oddness import unknown_rank
from coinfer.decisions.sure_bars import sure_bars
from coinfer.strategies.ridge.pooled_head import PooledHead
from coinfer.strategies.ridge.sum import Sum
from coinfer.strategies.rule import REVISION

_MARGIN = 1.3
"""In deviations of the noise. A cut is then on the safe side nine times in ten."""
_MOST_ANSWERS = 10**6


def _lower_cut(scores: Tally, grid: Floats, error: float) -> tuple[float, float]:
    """The edge under the ⌊error · (n + 1)⌋-th smallest score, and the share that this covers."""
    images = max(scores.images, 1)
    rank = max(math.floor(round(error * (images + 1), 9)), 1)
    reached = scores.values.cumsum() + _MARGIN * np.sqrt(scores.noise.cumsum()) > rank - 0.5
    return float(grid[reached.argmax()]), 1 - rank / (images + 1)


def _upper_limit(scores: Tally, grid: Floats, rank: float) -> float:
    """The edge over the score of this rank from the top, or ∞."""
    values, noise = scores.values[::-1].cumsum(), scores.noise[::-1].cumsum()
    reached = values - _MARGIN * np.sqrt(noise) > rank - 0.5
    return float(np.r_[math.inf, grid[::-1]][reached.argmax()])


def with_cuts(
    sites: Sequence[tuple[Counts, Mask]],
    head: PooledHead,
    aims: Aims,
    clients: dict[str, str],
    without: int | None = None,
) -> Calibration:
    """From the step `cuts`: of all folds, or `without` one.

    Each site's counts come with the classes that it holds, as its other rows are mere noise.
    """

    def tallies(name: str, at: float = 0.0) -> list[Tally]:
        return [
            Tally.of(counts, "cuts", name, len(head.labels), at, without) for counts, _ in sites
        ]

    pairs = zip(tallies("truths"), sites, strict=True)
    truths = Tally.total([Tally(*(x * held[:, None] for x in own)) for own, (_, held) in pairs])
    images = max(round(truths.images), 1)
    common, _ = _lower_cut(Tally(*(x.sum(0) for x in truths)), TRUTHS, aims.error)
    cuts, levels, never_sure = {}, {}, {}
    for column in np.flatnonzero(head.held).tolist():
        label, own = head.labels[column], truths.part(column)
        cut, levels[label] = _lower_cut(own, TRUTHS, aims.error)
        if own.images < 1 and not own.noise.any():
            cut, levels[label], never_sure[label] = common, 0, "the calibration has no image of it"
        cuts[label] = min(cut * ROUNDING, 1 - aims.error)
    flag_cut = flag_level = None
    if aims.normal and (abnormal := Tally.total(tallies("abnormal"))).images >= 1:
        flag_cut, flag_level = _lower_cut(abnormal, PROBABILITIES, aims.miss)
        flag_cut = min(flag_cut * ROUNDING, 0.5)
    distances = Tally.total(tallies("distances", at=1))
    ranked = min(images, _MOST_ANSWERS)
    rank = max(unknown_rank(ranked) * images / ranked, 1)
    farthest = _upper_limit(distances, DISTANCES, rank)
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
        least_familiarity=head.subspace.familiarity_at(np.array(farthest)).item(),
    )


def with_bars(
    sites: Sequence[Counts], head: PooledHead, calibration: Calibration, without: int | None = None
) -> Calibration:
    """The same with what else `sure` needs, from the step `bars`."""

    def total(name: str, at: float = 0.0) -> Tally:
        return Tally.total(
            [Tally.of(each, "bars", name, len(head.labels), at, without) for each in sites]
        )

    answers = total("sure").values.clip(0)
    answers = (answers * min(1, _MOST_ANSWERS / max(answers.sum(), 1))).round().astype(int)
    labels, right, bins = np.repeat(np.argwhere(answers), answers[answers > 0], 0).T
    bars = sure_bars(labels, PROBABILITIES[bins], right == 0, calibration.error)
    why = f"the sites' counts do not show {100 * (1 - calibration.error):g}% right answers"
    doubted = {
        head.labels[column]: why
        for column in np.flatnonzero(head.held).tolist()
        if bars.get(column) == math.inf or not answers[column, 1].any()
    }
    misfits, most = total("misfits", at=1), math.inf
    if misfits.images >= LEAST_IMAGES:
        most = _upper_limit(misfits, MISFITS, max(MISFITS_GIVEN_UP * misfits.images, 1))
    update = {
        "bars": {head.labels[column]: bar for column, bar in bars.items() if bar < math.inf},
        "never_sure": doubted | calibration.never_sure,
        "most_misfit": most if most < math.inf else None,
    }
    return calibration.model_copy(update=update)
