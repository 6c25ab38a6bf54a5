"""The pieces in which a picture is asked about, and the heat map that their answers make."""

import numpy as np
from PIL import Image

from coinfer.core.arrays import Floats, Pixels
from coinfer.core.results import Result
from coinfer.core.spec import EncoderSpec
from coinfer.core.tasks import TaskStatus
from coinfer.images.covers import CORNERS, heat_of, with_covers
from coinfer.images.decoding import to_pixels
from coinfer.images.tiles import stitched, tile_count, to_tiles

Size = tuple[int, int]
"""Width and height."""
_UNCALIBRATED_SPAN = 0.5


class Whole:
    """One piece, which is the picture squeezed to a square."""

    deciding = slice(None)
    """The pieces that the picture's answer is the worst of."""
    reads_size = False
    queries = 1
    """What a picture counts as against a quota."""

    def __init__(self, side: int) -> None:
        self.side = side

    def count(self, size: Size) -> int:
        return 1

    def cut(self, picture: Image.Image) -> Pixels:
        """[pieces, side, side, 3]"""
        return to_pixels(picture, self.side)[None]

    def heatmap(self, pieces: Result, size: Size) -> Floats:
        """[rows, columns] from 0 to 1, over an upright picture of this size."""
        raise NotImplementedError


class Tiles(Whole):
    reads_size = True

    def __init__(self, encoder: EncoderSpec) -> None:
        super().__init__(encoder.input_size)
        self._encoder = encoder

    def count(self, size: Size) -> int:
        return tile_count(*size, self._encoder)

    def cut(self, picture: Image.Image) -> Pixels:
        return to_tiles(picture, self._encoder)

    def heatmap(self, pieces: Result, size: Size) -> Floats:
        assert self._encoder.tiling
        maps = pieces.tensors["heat"].reshape(-1, grid := self._encoder.tiling.grid, grid)
        heat = stitched(maps, *size, self._encoder)
        if pieces.decisions is None:
            # No calibration says what is usual, so most of the image is taken to be.
            heat = (heat - np.median(heat)) / _UNCALIBRATED_SPAN
        return heat.clip(0, 1)


class Covered(Whole):
    """The picture, and then copies that each have a part covered.

    A part is hot as far as covering it lowers the odds of the label, or of not being normal.
    """

    deciding = slice(1)
    queries = 1 + len(CORNERS)

    def count(self, size: Size) -> int:
        return self.queries

    def cut(self, picture: Image.Image) -> Pixels:
        return with_covers(to_pixels(picture, self.side))

    def heatmap(self, pieces: Result, size: Size) -> Floats:
        return heat_of(pieces)


def cutting_for(task: TaskStatus, heatmap: bool) -> Whole:
    if task.encoder and task.encoder.tiling:
        return Tiles(task.encoder)
    return (Covered if heatmap else Whole)(task.input_size)
