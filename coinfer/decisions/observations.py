"""What a calibration is fitted on, and whether that is enough."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.results import Result
from coinfer.errors import InvalidInput
from coinfer.strategies.cohort import Cohort

LEAST_IMAGES = 19
"""With fewer, even the least familiar of them is a limit that over 5% of real images pass."""


@dataclass(frozen=True)
class Observations:
    """A rule's uncalibrated result for labelled images that every client answered."""

    cohort: Cohort
    result: Result
    truths: Sequence[str]
    groups: Integers
    """[images]; equal for the images of one patient or lot."""

    @cached_property
    def targets(self) -> Integers:
        """[images]; positions in the cohort's labels, or -1 for a class that no client holds."""
        return held_positions(self.cohort, self.truths)


def held_positions(cohort: Cohort, labels: Iterable[str]) -> Integers:
    """Each label's position in the cohort's, or -1 if no client has a training image of it."""
    positions = cohort.label_space.positions(labels)
    return np.where(cohort.held[positions], positions, -1)


def images_needed(error: float) -> int:
    """Split conformal prediction needs ⌊error · (n + 1)⌋ ≥ 1."""
    return math.ceil(round(1 / error, 9)) - 1


def check_enough(cohort: Cohort, targets: Integers, error: float, per_class: bool) -> None:
    needed, targets = images_needed(error), targets[targets >= 0]
    if len(targets) < (least := max(needed, LEAST_IMAGES)):
        other = ", or raise --error" if needed > LEAST_IMAGES else ""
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
    targets, own = seen.targets[seen.targets >= 0], seen.groups[seen.targets >= 0]
    needed, what = max(images_needed(error), LEAST_IMAGES), "the images come"
    groups = len(np.unique(own))
    if per_class and groups >= needed:
        needed, pairs = images_needed(error), np.unique([targets, own], axis=1)
        classes, counts = np.unique(pairs[0], return_counts=True)
        groups, fewest = counts.min(), seen.cohort.labels[classes[counts.argmin()]]
        what = f"the images of {fewest!r} come"
    if groups >= needed:
        return ""
    return (
        f"{what} from only {groups} groups, such as patients, and a promise of --error {error:g} "
        f"needs {needed}; it may not hold for new ones, so calibrate on more groups"
    )
