"""Ways to cover each ninth. All but the first judge a map that had no part in them."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from coinfer.core.arrays import Mask, Pixels
from coinfer.images.covers import CELLS, CORNERS, HIDDEN, SPAN, with_covers


def _hidden(side: int) -> Mask:
    """[covers, side, side, 1]"""
    cells = np.arange(side) * CELLS // side
    return HIDDEN[:, cells][:, :, cells, None]


def flat(pixels: Pixels) -> Pixels:
    """A hard-edged block of the mean colour."""
    return np.where(_hidden(len(pixels)), pixels.mean((0, 1)).astype(np.uint8), pixels)


def mirrored(pixels: Pixels) -> Pixels:
    """The neighbouring ninth in a mirror, from the side that fits best, with a soft edge."""
    side, copies = len(pixels), []
    for hidden, corner in zip(_hidden(side), CORNERS, strict=True):
        opacity = ndimage.gaussian_filter(hidden.astype(float), (side / 50, side / 50, 0))
        views = [
            pixels.take((2 * (edge * side // CELLS) - 1 - np.arange(side)) % side, axis)
            for axis, start in enumerate(corner)
            for edge, beyond in [(start, start - SPAN), (start + SPAN, start + 2 * SPAN)]
            if 0 <= beyond <= CELLS
        ]
        changes = opacity * (np.array(views, float) - pixels)
        seams = np.square(changes * ~hidden).sum((1, 2, 3))
        copies.append(pixels + changes[seams.argmin()])
    return np.round(copies).astype(np.uint8)


FILLS: dict[str, Callable[[Pixels], Pixels]] = {
    "own": lambda pixels: with_covers(pixels)[1:],
    "mirrored": mirrored,
    "flat": flat,
}
"""Each takes a square image, and gives [covers, side, side, 3]."""
