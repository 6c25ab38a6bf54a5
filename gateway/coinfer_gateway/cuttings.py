"""The pieces in which a picture is asked about, and the heat map that their answers make."""

from itertools import product

import numpy as np
from PIL import Image

from coinfer.core.arrays import Floats, Pixels
from coinfer.core.kinds import SINGLE_LABEL
from coinfer.core.results import Result
from coinfer.core.spec import EncoderSpec
from coinfer.core.tasks import TaskStatus
from coinfer.images.decoding import to_pixels
from coinfer.images.tiles import stitched, tile_count, to_tiles

Size = tuple[int, int]
"""Width and height."""
_CELLS, _COVER = 6, 2
"""A picture has so many cells along a side, and a cover so many."""
_CORNERS = list(product(range(_CELLS - _COVER + 1), repeat=2))
_UNCALIBRATED_SPAN = 0.5
_LEAST_DROP = 1.0
"""Of log-odds, for a cover to show at full heat."""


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
    """The picture, and then copies that each have a part covered by its mean colour.

    A part is hot as far as covering it lowers the odds of the label, or of not being normal.
    """

    deciding = slice(1)
    queries = 1 + len(_CORNERS)

    def count(self, size: Size) -> int:
        return self.queries

    def cut(self, picture: Image.Image) -> Pixels:
        pieces = super().cut(picture).repeat(self.queries, 0)
        edges, colour = np.arange(_CELLS + 1) * self.side // _CELLS, pieces[0].mean((0, 1))
        for piece, (top, left) in zip(pieces[1:], _CORNERS, strict=True):
            piece[edges[top] : edges[top + _COVER], edges[left] : edges[left + _COVER]] = colour
        return pieces

    def heatmap(self, pieces: Result, size: Size) -> Floats:
        probabilities = pieces.probabilities.astype(np.float64).clip(1e-30)
        own = np.arange(len(pieces.labels)) == pieces.ranked(slice(1)).argmax()
        if pieces.normal in pieces.labels:
            own = np.not_equal(pieces.labels, pieces.normal)
        shown = probabilities[:, own].sum(1)
        rest = probabilities[:, ~own].sum(1) if pieces.kind == SINGLE_LABEL else 1 - shown
        logits = np.log(shown.clip(1e-30) / rest.clip(1e-30))
        drops, covers = np.zeros((2, _CELLS, _CELLS))
        for (top, left), logit in zip(_CORNERS, logits[1:], strict=True):
            drops[top : top + _COVER, left : left + _COVER] += logits[0] - logit
            covers[top : top + _COVER, left : left + _COVER] += 1
        drops /= covers
        heat: Floats = shown[0] * (drops / max(drops.max(), _LEAST_DROP)).clip(0, 1)
        return heat


def cutting_for(task: TaskStatus, heatmap: bool) -> Whole:
    if task.encoder and task.encoder.tiling:
        return Tiles(task.encoder)
    return (Covered if heatmap else Whole)(task.input_size)
