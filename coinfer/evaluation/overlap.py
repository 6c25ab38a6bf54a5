"""Test images that are not independent of the training images, or of the calibration's."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.storage import user_state
from coinfer.datasets.sides import AUTOMATIC, RULE, find_sides, image_keys
from coinfer.datasets.source import Source, Split
from coinfer.decisions.calibration import Calibration
from coinfer.evaluation.unseen import note_fit

_MOST_DECODED = 5000
"""The most training images that are compared as pictures. More are compared as files."""
_SIZE = 16
_LIKENESS = 0.03
"""The share of its contrast by which a copy that was saved again or scaled may differ."""


def overlap_warnings(
    source: Source, tested: Integers, progress: Callable[[float], None]
) -> list[str]:
    """Warnings of copies and shared groups. `tested` are ascending positions in the test split."""
    if not (trained := len(source.targets("train"))):
        return []
    warnings, too_well = [], "so the network will score too well"
    find = _like_pictures if trained <= _MOST_DECODED else _equal_files
    if len(copies := find(source, tested, progress)):
        ((name, _),) = source.encoded("test", copies[:1])
        warnings.append(
            f"{len(copies)} of {len(tested)} test images, such as {name!r}, are copies of training "
            f"images, {too_well}; remove them from one split"
        )
    if shared := np.isin(source.groups("test")[tested], source.groups("train")).sum():
        warnings.append(
            f"{shared} of {len(tested)} test images are of a patient or group that is in the "
            f"training split too, {too_well}; keep each group in one split"
        )
    return warnings


def note_calibration(
    calibration: Calibration, source: Source, split: Split, indices: Integers, state: Path
) -> None:
    """Record its images under its id. The record stays here, as a digest can confirm an image."""
    if labelled := calibration.labelled:
        keys, slot = (
            image_keys(source, split, indices),
            AUTOMATIC if calibration.automatic else RULE,
        )
        # Calibrating makes no state folder, and must work where nothing can be written.
        with suppress(OSError):
            note_fit(
                labelled.id, keys, source.spec, state if state.is_dir() else user_state(), slot
            )


def calibration_warnings(
    source: Source, split: Split, tested: Integers, ids: Iterable[str], state: Path
) -> list[str]:
    """A warning of images that the calibrations of these `ids` had, if they were made here."""
    records = filter(None, (find_sides(each, state) for each in ids))
    if not (used := {key for record in records for key in record.trained_on}):
        return []
    groups = source.groups(split)
    is_used = [key in used for key in image_keys(source, split, np.arange(len(groups)))]
    if not (shared := np.isin(groups[tested], groups[is_used]).sum()):
        return []
    return [
        f"{shared} of {len(tested)} images were used to calibrate, or share a group with one that "
        "was, so the promises will look better kept than they are; evaluate on other images"
    ]


def _like_pictures(source: Source, tested: Integers, progress: Callable[[float], None]) -> Integers:
    from sklearn.metrics import pairwise_distances_argmin_min

    train, test = source.load("train", _SIZE, None, progress), source.load("test", _SIZE, tested)
    if not (len(train) and len(test)):
        return tested[:0]
    known, asked = (data.pixels.reshape(len(data), -1).astype(float) for data in (train, test))
    distances = pairwise_distances_argmin_min(asked, known)[1] / np.sqrt(asked.shape[1])
    contrast = test.pixels.std((1, 2)).mean(1)
    copies: Integers = test.indices[distances <= _LIKENESS * contrast + 0.01]
    return copies


def _equal_files(source: Source, tested: Integers, progress: Callable[[float], None]) -> Integers:
    def digests(split: Split, indices: Integers) -> list[bytes]:
        found = []
        for _, data in source.encoded(split, indices):
            found.append(hashlib.sha256(data).digest())
            progress(len(found) / len(indices))
        return found

    known = set(digests("train", np.arange(len(source.targets("train")))))
    return tested[[digest in known for digest in digests("test", tested)]]
