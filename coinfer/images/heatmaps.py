"""Drawing a heat map over its picture, on the fixed scale from 0 to 1."""

import math

import numpy as np
from PIL import Image

from coinfer.core.arrays import Floats, Mask

_LEVELS = (0.0, 0.25, 0.5, 0.75, 1.0)
_COLOURS = np.array(
    [
        (40, 40, 200, 0),
        (110, 30, 190, 10),
        (220, 50, 110, 90),
        (255, 140, 20, 120),
        (255, 235, 40, 140),
    ]
)
"""RGBA at each level. They grow lighter, so their order needs no sense of hue."""
_PALETTE = np.column_stack(
    [np.interp(np.linspace(0, 1, 256), _LEVELS, channel) for channel in _COLOURS.T]
).astype(np.uint8)
_OUTLINED = 0.5
_LINES_ACROSS = 180


def with_heatmap(picture: Image.Image, heat: Floats) -> Image.Image:
    """A new picture with no metadata. `heat: [rows, columns]` covers the upright RGB `picture`.

    What is over a half also gets a line in white and black, which shows on any ground and to any
    eye. A small picture is enlarged by a whole factor, as those lines would hide it.
    """
    if (factor := math.ceil(_LINES_ACROSS / math.sqrt(picture.width * picture.height))) > 1:
        size = factor * picture.width, factor * picture.height
        picture = picture.resize(size, Image.Resampling.NEAREST)
    cells = Image.fromarray(heat.astype(np.float32))
    levels = np.asarray(cells.resize(picture.size, Image.Resampling.BILINEAR)).clip(0, 1)
    layer, hot = _PALETTE[(255 * levels).round().astype(np.uint8)], levels > _OUTLINED
    width = max(1, round((picture.width * picture.height) ** 0.5 / _LINES_ACROSS))
    for tone in (255, 0):
        inner, hot = hot, _grown(hot, width)
        layer[hot & ~inner] = tone, tone, tone, 255
    drawn, overlay = Image.fromarray(np.asarray(picture)), Image.fromarray(layer)
    drawn.paste(overlay, mask=overlay)
    return drawn


def _grown(region: Mask, pixels: int) -> Mask:
    for _ in range(pixels):
        wide = np.pad(region, 1)
        region = region | wide[:-2, 1:-1] | wide[2:, 1:-1] | wide[1:-1, :-2] | wide[1:-1, 2:]
    return region
