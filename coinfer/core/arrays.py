"""Names for the kinds of array that pass between modules."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coinfer.errors import InvalidInput

_LARGEST_FEATURE = 1e3
"""Far above what a strategy makes of a feature, and far below what could overflow an answer."""
_NBYTES = attrgetter("nbytes")

Pixels = NDArray[np.uint8]
"""RGB bytes: [size, size, 3], or [images, size, size, 3]."""

Codes = NDArray[np.uint8]
"""What a patch encoder gives: [tiles, grid² × depth], or [patches, depth]."""

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

ModelInput = Pixels | Floats
"""Pixels, or features [images, width] for a model that is built on the network's encoder."""

Tensors = dict[str, NDArray[Any]]
"""Named arrays about the same images, which run along the first axis of each."""


def images_in(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))


def bytes_in(tensors: Tensors) -> int:
    return sum(map(_NBYTES, tensors.values()))


def rows_of(tensors: Tensors, rows: slice | Integers) -> Tensors:
    return {name: array[rows] for name, array in tensors.items()}


def concatenated(parts: Sequence[Tensors]) -> Tensors:
    """The tensors of consecutive batches as one batch. One that a batch lacks is left out."""
    if len(parts) == 1:
        return parts[0]
    names = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


def check_inputs(inputs: Tensors, shapes: Sequence[tuple[int, ...]]) -> None:
    """Refuse all but `pixels` and vectors with one of `shapes` for an image, of the same images."""
    for name, array in inputs.items():
        if name == "pixels":
            if array.dtype != np.uint8 or array.ndim != 4 or array.shape[3] != 3:
                raise InvalidInput(
                    f"pixels have the shape {array.shape}; send bytes [images, height, width, 3]"
                )
        elif array.shape[1:] not in shapes or not np.abs(array).max() <= _LARGEST_FEATURE:
            width = shapes[0][-1]
            raise InvalidInput(f"features must be [images, {width}], and from the model's encoder")
    if len(set(map(len, inputs.values()))) != 1:
        raise InvalidInput("a query needs pixels or features, and all of the same images")


def no_pixels(images: int) -> Pixels:
    """Keeps the place of the pixels, and their count, where features are all there is."""
    return np.empty((images, 0, 0, 3), np.uint8)


def unit_length(rows: Floats) -> Floats:
    """Each row scaled to length 1, or zeros for one that is all zeros or not finite."""
    rows = np.where(np.isfinite(rows).all(-1, keepdims=True), rows, 0)
    scaled: Floats = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
    return scaled
