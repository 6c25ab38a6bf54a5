"""What a calibration is fitted on, and whether that is enough."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.core.labels import LabelSpace
from coinfer.core.results import Result
from coinfer.decisions.calibration import Aims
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
    cases: Sequence[int] = ()
    """Equal for the images that get one answer. Empty if each is a case by itself."""

    def of_rows(self, rows: Integers) -> "Observations":
        truths = [self.truths[row] for row in rows]
        cases = [self.cases[row] for row in rows] if self.cases else []
        return Observations(
            self.cohort, self.result.of_images(rows), truths, self.groups[rows], cases
        )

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


def least_images(error: float) -> int:
    """That a whole calibration needs, for its cuts and for `unknown`."""
    return max(images_needed(error), LEAST_IMAGES)


def check_enough(cohort: Cohort, targets: Integers, error: float, per_class: bool) -> None:
    needed, targets = images_needed(error), targets[targets >= 0]
    if len(targets) < (least := least_images(error)):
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


def group_shortage(seen: Observations, aims: Aims) -> str:
    """A warning if the images are enough and their groups are not, as a group's are alike."""
    held, needed = seen.targets >= 0, images_needed(aims.error)
    promises = [("the images", held, least_images(aims.error), f"--error {aims.error:g}")]
    if aims.normal:
        abnormal = LabelSpace([aims.normal]).positions(seen.truths) < 0
        promises += [
            ("the abnormal images", abnormal, images_needed(aims.miss), f"--miss {aims.miss:g}")
        ]
    for column in np.unique(seen.targets[held]):
        what = f"the images of {seen.cohort.labels[column]!r}"
        promises += [(what, seen.targets == column, needed, f"--error {aims.error:g}")]
    return first_shortage(seen.groups, promises)


def first_shortage(every: Integers, promises: Iterable[tuple[str, Mask, int, str]]) -> str:
    """From `every` image's group. A promise is its images in words, their mask, need and flag."""
    for what, rows, least, aim in promises:
        if (groups := len(np.unique(every[rows]))) < least <= rows.sum():
            return (
                f"{what} come from only {groups} groups, such as patients, and a promise of {aim} "
                f"needs {least}; it may not hold for new ones, so calibrate on more groups"
            )
    return ""
