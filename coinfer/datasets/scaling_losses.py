"""What images lose on their way to the size at which a model sees them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from coinfer.core.spec import EncoderSpec
from coinfer.errors import TooLarge
from coinfer.images.tiles import MOST_TILES, tile_count

Sight = int | EncoderSpec
"""The side of a model's square, or the encoder that it sees through."""

_SQUEEZED = 2
"""A long side of this many short sides. Cameras' usual shapes, up to 16:9, stay below it."""
_SHRUNK, _SHRUNK_PARTS = 10, 2
"""A class usually shows in the whole picture, while a defect may be a few pixels wide."""
_RARE = 0.05


class Sized(NamedTuple):
    name: str
    width: int
    height: int

    @property
    def short(self) -> int:
        return max(1, min(self.width, self.height))

    @property
    def long(self) -> int:
        return max(self.width, self.height)

    def __str__(self) -> str:
        return f"{self.name!r} ({self.width}×{self.height})"


def scaling_losses(images: Sequence[Sized], sight: Sight) -> list[str]:
    """A warning for each kind of loss, with its worst example."""
    if isinstance(sight, int):
        return list(_in_a_square(images, sight, "raise --input-size"))
    if sight.tiling is None:
        return list(_in_a_square(images, sight.input_size, "use an encoder of a larger input size"))
    return list(_in_tiles(images, sight, sight.tiling.resolution))


def _in_a_square(images: Sequence[Sized], size: int, enlarge: str) -> Iterator[str]:
    square = f"to the {size}×{size} pixels that the model sees"
    tiles = "or look for defects with --kind anomaly, which cuts images into tiles"
    strips = [each for each in images if each.long >= max(_SQUEEZED * each.short, size + 1)]
    if found := _described(strips, images, lambda each: each.long / each.short):
        yield f"{found} are squeezed {square}; cut them into squarer pieces, {tiles}"
    large = [each for each in images if math.sqrt(each.width * each.height) > _SHRUNK * size]
    if found := _described(large, images, lambda each: each.width * each.height):
        yield (
            f"{found} shrink over {_SHRUNK} times {square}; if small details matter, crop to "
            f"them, {enlarge}, {tiles}"
        )


def _in_tiles(images: Sequence[Sized], encoder: EncoderSpec, resolution: int) -> Iterator[str]:
    large = [each for each in images if each.short > _SHRUNK_PARTS * resolution]
    if found := _described(large, images, lambda each: each.short):
        yield (
            f"{found} shrink to under half, as the model sees {resolution} pixels on the short "
            "side; if defects are small, crop to the part, or make an encoder with a larger "
            "--input-size"
        )
    refused = [each for each in images if _has_too_many_tiles(each, encoder)]
    if found := _described(refused, images, lambda each: each.long / each.short, rare=0):
        yield (
            f"{found} make over {MOST_TILES} tiles at a resolution of {resolution}, and are "
            "refused; cut them into shorter pieces"
        )


def _has_too_many_tiles(image: Sized, encoder: EncoderSpec) -> bool:
    try:
        tile_count(image.width, image.height, encoder)
    except TooLarge:
        return True
    return False


def _described(
    found: list[Sized],
    images: Sequence[Sized],
    loss: Callable[[Sized], float],
    rare: float = _RARE,
) -> str:
    """Blank if they are rare, as any large collection of photos has a few panoramas."""
    if not found or len(found) < rare * len(images):
        return ""
    return f"{len(found)} of {len(images)} images, such as {max(found, key=loss)},"
