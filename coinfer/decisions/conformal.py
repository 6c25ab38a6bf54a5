"""Fitting a calibration on labelled images that no client trained on. No aggregator loads this."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import binom

from coinfer.core.arrays import Floats, Integers
from coinfer.core.decisions import SURE
from coinfer.decisions.appearance import NEIGHBOURS, UsualAppearance
from coinfer.decisions.calibration import Calibration, Decider, Decisions, tempered
from coinfer.decisions.sure_bars import sure_bars
from coinfer.errors import InvalidInput
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.rule import REVISION

_LEAST_IMAGES = 19
"""With fewer, even the least familiar of them is a limit that over 5% of real images pass."""
_TEMPERATURES = 0.01, 100.0
_FALSE_UNKNOWNS, _RISK = 0.05, 0.05
"""`unknown` takes more than this share of real images only at this risk."""
_MOST_AIMED_UNKNOWNS = 0.03
_FOLDS = 10


@dataclass(frozen=True)
class Observations:
    """A rule's uncalibrated results for labelled images that every client answered."""

    cohort: Cohort
    basis: str
    targets: Integers
    """[images]; positions in the cohort's labels, or -1 for a class that no client holds."""
    probabilities: Floats
    """[images, classes]"""
    familiarity: Floats
    """[images]"""
    appearance: Floats | None = None
    """[images, statistics], where the clients were sent pixels."""
    groups: Integers | None = None
    """[images]; equal for the images of one patient or lot."""

    def of_held_classes(self) -> "Observations":
        rows = self.targets >= 0
        return replace(
            self,
            targets=self.targets[rows],
            probabilities=self.probabilities[rows],
            familiarity=self.familiarity[rows],
            appearance=None if self.appearance is None else self.appearance[rows],
            groups=None if self.groups is None else self.groups[rows],
        )


def held_positions(cohort: Cohort, labels: Iterable[str]) -> Integers:
    """Each label's position in the cohort's, or -1 if no client has a training image of it."""
    positions = cohort.label_space.positions(labels)
    return np.where(cohort.held[positions], positions, -1)


def images_needed(error: float) -> int:
    """Split conformal prediction needs ⌊error · (n + 1)⌋ ≥ 1."""
    return math.ceil(round(1 / error, 9)) - 1


def check_enough(cohort: Cohort, targets: Integers, error: float, per_class: bool) -> None:
    needed, targets = images_needed(error), targets[targets >= 0]
    if len(targets) < (least := max(needed, _LEAST_IMAGES)):
        other = ", or raise --error" if needed > _LEAST_IMAGES else ""
        raise InvalidInput(
            f"--error {error:g} needs at least {least} images of the network's classes, and there "
            f"are {len(targets)}; give more{other}"
        )
    counts = np.bincount(targets, minlength=len(cohort.labels))
    short = np.flatnonzero((counts < needed) & cohort.held)
    if per_class and len(short):
        named = ", ".join(f"{cohort.labels[c]!r} has {counts[c]}" for c in short[:5])
        more = f" ({len(short)} classes are short)" if len(short) > 5 else ""
        raise InvalidInput(
            f"--per-class at --error {error:g} needs at least {needed} images of each class, and "
            f"{named}{more}; give more, raise --error or drop --per-class"
        )


def group_shortage(seen: Observations, error: float, per_class: bool) -> str:
    """A warning if the images are enough and their groups are not, as a group's are alike."""
    seen = seen.of_held_classes()
    if seen.groups is None:
        return ""
    needed, what = max(images_needed(error), _LEAST_IMAGES), "the images come"
    groups = len(np.unique(seen.groups))
    if per_class and groups >= needed:
        needed, pairs = images_needed(error), np.unique([seen.targets, seen.groups], axis=1)
        classes, counts = np.unique(pairs[0], return_counts=True)
        groups, fewest = counts.min(), seen.cohort.labels[classes[counts.argmin()]]
        what = f"the images of {fewest!r} come"
    if groups >= needed:
        return ""
    return (
        f"{what} from only {groups} groups, such as patients, and a promise of --error {error:g} "
        f"needs {needed}; it may not hold for new ones, so calibrate on more groups"
    )


def calibrate(seen: Observations, error: float, per_class: bool = False) -> Calibration:
    """Images of classes that no client holds choose no cut, and count against `sure`."""
    check_enough(seen.cohort, seen.targets, error, per_class)
    calibration = _conformal(seen.of_held_classes(), error, per_class)
    labels, guesses = seen.cohort.labels, seen.probabilities.argmax(1)
    probabilities = tempered(seen.probabilities, calibration.temperature).max(1)
    lone, wrong = decisions_on(calibration, seen).codes == SURE, guesses != seen.targets
    bars = sure_bars(guesses[lone], probabilities[lone], wrong[lone], error)
    images = np.bincount(seen.targets[seen.targets >= 0], minlength=len(labels))
    right = np.bincount(guesses[~wrong], minlength=len(labels))
    never_sure = {}
    for column in np.flatnonzero(seen.cohort.held).tolist():
        if not images[column]:
            never_sure[labels[column]] = "the calibration has no image of it"
        elif not right[column]:
            never_sure[labels[column]] = f"none of its {images[column]} images was labelled right"
        elif bars.get(column) == math.inf:
            own = lone & (guesses == column)
            never_sure[labels[column]] = (
                f"{np.sum(own & ~wrong)} of {own.sum()} answers with it as the only candidate were "
                f"right, and no cut shows {100 * (1 - error):g}%"
            )
    finite = {labels[column]: bar for column, bar in bars.items() if bar < math.inf}
    changes = {"images": len(seen.targets), "bars": finite, "never_sure": never_sure}
    return calibration.model_copy(update=changes)


def decisions_on(calibration: Calibration, seen: Observations) -> Decisions:
    probabilities = tempered(seen.probabilities, calibration.temperature)
    return Decider(calibration, seen.cohort)(probabilities, seen.familiarity, seen.appearance)


def _conformal(seen: Observations, error: float, per_class: bool) -> Calibration:
    """The temperature, the cuts for candidates, and the limits for `unknown`."""
    cohort, targets = seen.cohort, seen.targets
    temperature = _temperature(seen.probabilities, targets)
    probabilities = tempered(seen.probabilities, temperature)
    of_truth = probabilities[np.arange(len(targets)), targets]
    cut = _common_cut(probabilities, targets, error)
    cuts = {
        cohort.labels[column]: _cut(of_truth[targets == column], error) if per_class else cut
        for column in np.flatnonzero(cohort.held).tolist()
    }
    groups = np.arange(len(targets)) if seen.groups is None else seen.groups
    oddness = [-np.log(np.maximum(seen.familiarity.astype(np.float64), 1e-30))]
    if seen.appearance is not None:
        oddness.append(_distances_out_of_fold(seen.appearance, groups))
    limits = _limits(np.column_stack(oddness), len(np.unique(groups)))
    return Calibration(
        basis=seen.basis,
        clients=cohort.identity,
        revision=REVISION,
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


def _distances_out_of_fold(statistics: Floats, groups: Integers) -> Floats:
    """Each from the images of other groups, as a new patient has no relatives among them."""
    _, first, copy_of = np.unique(statistics, axis=0, return_index=True, return_inverse=True)
    folds = np.unique(groups[first[copy_of]], return_inverse=True)[1] % _FOLDS
    if len(folds) - np.bincount(folds).max() < NEIGHBOURS:
        # Nearly all are of one group, of which `group_shortage` warns.
        folds = np.arange(len(folds)) % _FOLDS
    distances = np.empty(len(statistics))
    for fold in np.unique(folds):
        usual = UsualAppearance.fit(statistics[folds != fold])
        distances[folds == fold] = usual.distances(statistics[folds == fold])
    return distances


def _limits(oddness: Floats, groups: int) -> Floats:
    """[signals], from [images, signals]: limits that few real images pass in any signal."""
    usual, high = np.quantile(oddness, [0.5, 0.95], axis=0)
    spreads = np.maximum(high - usual, 0.05)
    worst = np.sort(((oddness - usual) / spreads).max(1))
    # The k-th largest is passed by a share of real images that has a beta distribution.
    # A group's images pass or fail together, so it is groups that give the confidence.
    rank = int(min(binom.ppf(_RISK, groups, _FALSE_UNKNOWNS), _MOST_AIMED_UNKNOWNS * groups))
    rank = rank * len(worst) // groups
    # Too few for that keep a margin beyond the oddest of them.
    limit = worst[-rank] if rank else worst[-1] + 0.5
    limits: Floats = usual + spreads * max(limit, 1)
    return limits
