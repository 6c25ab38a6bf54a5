"""Which of its images a client trains on, which it holds out, and which count for nothing."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.core.kinds import ANOMALY
from coinfer.core.labels import label_key
from coinfer.datasets.groups import copies, counted_once, group_ids, hold_out_whole
from coinfer.datasets.holdout import Selection, Shard
from coinfer.datasets.sides import earlier_sides, hold_out_for_good, image_keys, keep_every_class
from coinfer.datasets.source import Dataset, Source
from coinfer.errors import InvalidInput
from coinfer.learning.settings import Training

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Division:
    """The rows of the loaded images on each side."""

    trained_on: Integers
    held_out: Integers
    left_out: Integers
    warnings: tuple[str, ...] = ()


def divide(
    source: Source,
    images: Dataset,
    shard: Shard,
    settings: Training,
    selection: Selection,
    state: Path,
) -> Division:
    every, groups = source.group_names("train"), source.groups("train")[images.indices]
    names = [label_key(every[index]) for index in images.indices]
    if settings.private and settings.group_cap and not any(names):
        raise InvalidInput(
            f"--group-cap needs groups, and {source.spec} names none; "
            "add a column such as `patient` to its sheet, or drop the option"
        )
    # Under ε, a copy must not tie one unit's fate to another's.
    units = groups if settings.private else group_ids(images.inputs, groups)
    if selection.name and not settings.private:
        is_held_out = np.isin(images.indices, shard.held_out)
        is_held_out = hold_out_whole(units, images.targets, is_held_out, selection.seed)
    else:
        is_held_out = _by_content(source, images, names, units, settings, selection, state)

    firsts = copies(images.inputs)
    if source.options.kind == ANOMALY:
        # A bad part in the bank would hide its like, even if a copy of it is filed as good.
        is_held_out |= np.isin(firsts, firsts[~source.is_good("train")[images.indices]])

    rows = np.flatnonzero(~is_held_out)
    inputs, targets = images.inputs[rows], images.targets[rows]
    named = np.where(np.array(names, bool), groups, -1)[rows] if settings.private else None
    kept = rows[counted_once(inputs, targets, named, settings.group_cap)]
    held_out = np.flatnonzero(is_held_out & ~np.isin(firsts, firsts[rows]))
    left_out = np.setdiff1d(np.arange(len(images)), np.union1d(kept, held_out))
    if len(left_out):
        log.info("left out %d images that are copies or past --group-cap", len(left_out))
    warnings = () if settings.private else _about_copies(firsts, images.targets)
    return Division(kept, held_out, left_out, warnings)


def _by_content(
    source: Source,
    images: Dataset,
    names: list[str],
    units: Integers,
    settings: Training,
    selection: Selection,
    state: Path,
) -> Mask:
    keys, own = image_keys(source, "train", images.indices), selection.settings
    earlier = {} if selection.name else earlier_sides(keys, own, state)
    is_held_out = hold_out_for_good(keys, names, units, earlier, own.hold_out, selection.seed)
    if settings.private:
        return is_held_out
    is_new = np.array([key not in earlier for key in keys], bool)
    return keep_every_class(is_held_out, images.targets, units, is_new)


def _about_copies(firsts: Integers, targets: Integers) -> tuple[str, ...]:
    """Warnings about copies. `firsts: [images]` has the first row that equals each image."""
    count, warnings = len(firsts), []
    if repeats := count - len(np.unique(firsts)):
        warnings.append(f"{repeats} of its {count} images are copies of others, and count once")
    if torn := len(np.unique(firsts[targets != targets[firsts]])):
        warnings.append(
            f"{torn} of its pictures stand under two labels; `coinfer check` names them"
        )
    return tuple(warnings)
