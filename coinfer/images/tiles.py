"""Cutting an image into square tiles for a patch encoder, and joining their maps again."""

import math
from itertools import product

import numpy as np
from PIL import Image

from coinfer.core.arrays import Floats, Pixels
from coinfer.core.spec import EncoderSpec
from coinfer.errors import TooLarge
from coinfer.images.decoding import decoding, orientation_of, upright_rgb
from coinfer.images.lazy import SIDEWAYS, LazyImage

MOST_TILES = 64
"""Of one image."""


def upright_size(image: Image.Image) -> tuple[int, int]:
    """The width and height that a viewer shows."""
    # Pillow states the size of a TIFF file as it is once turned.
    is_turned = image.format == "TIFF" and not isinstance(image, LazyImage)
    is_sideways = not is_turned and orientation_of(image) in SIDEWAYS
    return (image.height, image.width) if is_sideways else image.size


def tile_count(width: int, height: int, encoder: EncoderSpec) -> int:
    """The tiles of an image of this size, either way up. Over `MOST_TILES` is `TooLarge`."""
    return len(_corners(*_patches(width, height, encoder), _grid(encoder)))


def to_tiles(image: Image.Image, encoder: EncoderSpec) -> Pixels:
    """Upright RGB bytes, [tiles, size, size, 3], row by row. They overlap to cover it evenly."""
    tile_count(*image.size, encoder)
    size, grid = encoder.input_size, _grid(encoder)
    patch = size // grid
    with decoding():
        upright = upright_rgb(image)
    rows, columns = _patches(*upright.size, encoder)
    scaled = np.asarray(
        upright.resize((columns * patch, rows * patch), Image.Resampling.BICUBIC, reducing_gap=4)
    )
    corners = patch * np.array(_corners(rows, columns, grid))
    return np.stack([scaled[top : top + size, left : left + size] for top, left in corners])


def stitched(maps: Floats, width: int, height: int, encoder: EncoderSpec) -> Floats:
    """`maps: [tiles, grid, grid]` as one map [rows, columns] of an upright image of this size.

    Where tiles overlap, the larger value counts.
    """
    (rows, columns), grid = _patches(width, height, encoder), _grid(encoder)
    whole = np.full((rows, columns), -np.inf, np.float32)
    for (top, left), values in zip(_corners(rows, columns, grid), maps, strict=True):
        place = whole[top : top + grid, left : left + grid]
        np.maximum(place, values, out=place)
    return whole


def _grid(encoder: EncoderSpec) -> int:
    assert encoder.tiling
    return encoder.tiling.grid


def _patches(width: int, height: int, encoder: EncoderSpec) -> tuple[int, int]:
    """The rows and columns of whole patches that an image is scaled to."""
    assert encoder.tiling
    short, grid = max(min(width, height), 1), encoder.tiling.grid
    # A small image gains no detail from more tiles.
    pixels = max(encoder.input_size, min(short, encoder.tiling.resolution))
    across = round(pixels * grid / encoder.input_size)
    rows, columns = (round(across * max(side, 1) / short) for side in (height, width))
    if (count := math.ceil(rows / grid) * math.ceil(columns / grid)) > MOST_TILES:
        raise TooLarge(
            f"{width}×{height} pixels make {count:,} tiles, over the limit of {MOST_TILES}; "
            "cut the image into shorter parts"
        )
    return rows, columns


def _corners(rows: int, columns: int, grid: int) -> list[tuple[int, int]]:
    """The first row and column of patches of each tile."""
    tops, lefts = (
        np.linspace(0, side - grid, math.ceil(side / grid)).round().astype(int).tolist()
        for side in (rows, columns)
    )
    return list(product(tops, lefts))
