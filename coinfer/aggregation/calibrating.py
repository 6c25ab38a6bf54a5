"""Fitting a calibration on labelled images that no client trained on. No aggregator loads this."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import binom

from coinfer.aggregation.appearance import UsualAppearance
from coinfer.aggregation.calibration import Calibration, tempered
from coinfer.aggregation.cohort import Cohort
from coinfer.core.arrays import Floats, Integers
from coinfer.errors import InvalidInput

_LEAST_IMAGES = 19
"""With fewer, even the least familiar of them is a limit that over 5% of real images pass."""
_TEMPERATURES = 0.01, 100.0
_FALSE_UNKNOWNS, _RISK = 0.05, 0.05
"""`unknown` takes more than this share of real images only at this risk."""
_MOST_AIMED_UNKNOWNS = 0.03
_FOLDS = 10


@dataclass(frozen=True)
class Observations:
    """A rule's uncalibrated results for images of classes that the cohort holds."""

    cohort: Cohort
    basis: str
    targets: Integers
    """[images]; positions in the cohort's labels."""
    probabilities: Floats
    """[images, classes]"""
    familiarity: Floats
    """[images]"""
    appearance: Floats | None = None
    """[images, statistics], where the clients were sent pixels."""


def images_needed(error: float) -> int:
    """Split conformal prediction needs ⌊error · (n + 1)⌋ ≥ 1."""
    return math.ceil(round(1 / error, 9)) - 1


def check_enough(cohort: Cohort, targets: Integers, error: float, per_class: bool) -> None:
    needed = images_needed(error)
    if len(targets) < (least := max(needed, _LEAST_IMAGES)):
        other = ", or raise --error" if needed > _LEAST_IMAGES else ""
        raise InvalidInput(
            f"--error {error:g} needs at least {least} images of the network's classes, and there "
            f"are {len(targets)}; give more{other}"
        )
    counts = np.bincount(targets, minlength=len(cohort.labels))
    short = np.flatnonzero((counts < needed) & (cohort.by_class(cohort.counts) > 0))
    if per_class and len(short):
        named = ", ".join(f"{cohort.labels[c]!r} has {counts[c]}" for c in short[:5])
        more = f" ({len(short)} classes are short)" if len(short) > 5 else ""
        raise InvalidInput(
            f"--per-class at --error {error:g} needs at least {needed} images of each class, and "
            f"{named}{more}; give more, raise --error or drop --per-class"
        )


def calibrate(seen: Observations, error: float, per_class: bool = False) -> Calibration:
    cohort, targets = seen.cohort, seen.targets
    check_enough(cohort, targets, error, per_class)
    temperature = _temperature(seen.probabilities, targets)
    probabilities = tempered(seen.probabilities, temperature)
    of_truth = probabilities[np.arange(len(targets)), targets]
    cut = _common_cut(probabilities, targets, error)
    cuts = {
        label: _cut(of_truth[targets == column], error) if per_class and column in targets else cut
        for column, label in enumerate(cohort.labels)
    }
    oddness = [-np.log(np.maximum(seen.familiarity.astype(np.float64), 1e-30))]
    if seen.appearance is not None:
        oddness.append(_distances_out_of_fold(seen.appearance))
    limits = _limits(np.column_stack(oddness))
    return Calibration(
        basis=seen.basis,
        clients=cohort.identity,
        images=len(targets),
        error=error,
        per_class=per_class,
        temperature=temperature,
        cut=cut,
        cuts=cuts,
        least_familiarity=math.exp(-limits[0]),
        appearance=None if seen.appearance is None else UsualAppearance.fit(seen.appearance),
        farthest_appearance=limits[1:].sum(),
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

    def loss(log_temperature: float) -> float:
        scaled = log_softmax(logs / math.exp(log_temperature), axis=1)
        return -float(np.mean((1 - doubt) * scaled[rows, targets] + doubt * scaled[rows, rival]))

    return math.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded").x)


def _cut(of_truth: Floats, error: float) -> float:
    """The ⌊error · (n + 1)⌋-th smallest probability of a true class.

    Where nearly every label is right, that would refuse answers of 99%, so 1 − error always passes.
    """
    rank = math.floor(round(error * (len(of_truth) + 1), 9))
    # An equal probability must pass, however the next batch is rounded.
    return min(float(np.sort(of_truth)[rank - 1]) * (1 - 1e-4), 1 - error)


def _common_cut(probabilities: Floats, targets: Integers, error: float) -> float:
    """The conformal cut, or a lower one if that makes 1 − error of the `sure` answers right.

    Coverage alone does not: the misses are mostly among the sure, who are fewer than all.
    """
    of_truth = probabilities[np.arange(len(targets)), targets]
    second, best = np.sort(np.pad(probabilities, [(0, 0), (1, 0)]))[:, -2:].T
    cuts = [
        _cut(of_truth, share)
        for share in np.linspace(error, error / 2, 11)
        if images_needed(share) <= len(targets)
    ]
    for cut in cuts:
        sure = (second < cut) & (cut <= best)
        wrong = np.sum(sure & (of_truth < best))
        if wrong + math.sqrt(wrong) <= error * sure.sum():
            return cut
    return cuts[0]


def _distances_out_of_fold(statistics: Floats) -> Floats:
    folds, distances = np.arange(len(statistics)) % _FOLDS, np.empty(len(statistics))
    for fold in range(_FOLDS):
        usual = UsualAppearance.fit(statistics[folds != fold])
        distances[folds == fold] = usual.distances(statistics[folds == fold])
    return distances


def _limits(oddness: Floats) -> Floats:
    """[signals], from [images, signals]: limits that few real images pass in any signal."""
    images = len(oddness)
    usual, high = np.quantile(oddness, [0.5, 0.95], axis=0)
    spreads = np.maximum(high - usual, 0.05)
    worst = np.sort(((oddness - usual) / spreads).max(1))
    # The k-th largest is passed by a share of real images that has a beta distribution.
    rank = int(min(binom.ppf(_RISK, images, _FALSE_UNKNOWNS), _MOST_AIMED_UNKNOWNS * images))
    # Too few images for that keep a margin beyond the oddest of them.
    limit = worst[-rank] if rank else worst[-1] + 0.5
    limits: Floats = usual + spreads * max(limit, 1)
    return limits
