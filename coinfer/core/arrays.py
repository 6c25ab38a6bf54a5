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
