"""Names for the kinds of array that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""RGB bytes: [size, size, 3], or [images, size, size, 3]."""

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

ModelInput = Pixels | Floats
"""Pixels, or features [images, width] for a model that is built on the network's encoder."""


def no_pixels(images: int) -> Pixels:
    """Keeps the place of the pixels, and their count, where features are all there is."""
    return np.empty((images, 0, 0, 3), np.uint8)


def unit_length(rows: Floats) -> Floats:
    """Each row scaled to length 1, or zeros for one that is all zeros or not finite."""
    rows = np.where(np.isfinite(rows).all(-1, keepdims=True), rows, 0)
    scaled: Floats = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
    return scaled
