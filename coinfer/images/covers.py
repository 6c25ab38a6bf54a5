"""Copies of an image that each have a ninth covered, and the heat map that their answers make.

A flat or hard-edged cover looks like a defect itself. So a cover is soft, continues the shading
around it, and keeps the image's grain.
"""

from itertools import product

import numpy as np
from PIL import Image, ImageFilter

from coinfer.core.arrays import Floats, Pixels
from coinfer.core.kinds import SINGLE_LABEL
from coinfer.core.results import Result

CELLS, SPAN = 6, 2
"""An image has so many cells along a side, and a cover so many."""
CORNERS = list(product(range(CELLS - SPAN + 1), repeat=2))
"""Each cover's first row and column of cells."""
_STRIPS = np.array([np.roll(np.arange(CELLS) < SPAN, start) for start in range(CELLS - SPAN + 1)])
HIDDEN = np.array([np.outer(_STRIPS[top], _STRIPS[left]) for top, left in CORNERS])
"""[covers, rows, columns]; the cells under each cover."""

# Lengths are shares of the image's side.
_FEATHER = 1 / 20
_GRAIN = 1 / 70
_REACHES = np.array([1 / 48, 1 / 24, 1 / 12, 1 / 6, 1 / 3])
_SAMPLES = 6
"""Of the shading, along a cell."""
_PENALTY = 2.0
_LEAST_DROP = 2.0
"""Of log-odds, for a cover to show at full heat. One that hides nothing may move them by 1."""


def with_covers(pixels: Pixels) -> Pixels:
    """[1 + covers, side, side, 3]: the square image itself, and then each covered copy."""
    side, picture = len(pixels), Image.fromarray(pixels)
    copies, grain = pixels[None].repeat(1 + len(CORNERS), 0), _grain(picture)
    for copy, shading, (top, left) in zip(copies[1:], _shadings(picture), CORNERS, strict=True):
        (rows, down), (columns, across) = _opacity(top, side), _opacity(left, side)
        smooth = Image.fromarray(shading).resize(picture.size, Image.Resampling.BILINEAR)
        fill, part = np.asarray(smooth)[rows, columns] + grain[rows, columns], copy[rows, columns]
        part[:] = (part + np.outer(down, across)[..., None] * (fill - part)).round().clip(0, 255)
    return copies


def _opacity(start: int, side: int) -> tuple[slice, Floats]:
    """The pixels that a cover reaches along one axis, and how far it hides each."""
    places = (np.arange(side, dtype=np.float32) + 0.5) / side
    after = places - start / CELLS if start else np.inf
    before = (start + SPAN) / CELLS - places if start + SPAN < CELLS else np.inf
    opacity = (0.6 + np.minimum(after, before) / _FEATHER).clip(0, 1)
    first = int((opacity > 0).argmax())
    return slice(first, first + np.count_nonzero(opacity)), opacity[opacity > 0]


def _grain(picture: Image.Image) -> Floats:
    """The fine detail, cut off at twice its usual strength so that an edge leaves only a trace."""
    blurred = picture.filter(ImageFilter.GaussianBlur(_GRAIN * picture.width))
    detail = np.asarray(picture, np.float32) - np.asarray(blurred)
    strength = np.abs(detail).mean(2, keepdims=True)
    grain: Floats = detail * np.minimum(1, 2 * np.median(strength) / strength.clip(1e-6))
    return grain


def _shadings(picture: Image.Image) -> Pixels:
    """[covers, samples, samples, 3]: small images, filled from outside each cover alone.

    This is normalised convolution at several reaches, of which the short ones weigh the most.
    """
    samples = CELLS * _SAMPLES
    small = np.asarray(picture.resize((samples, samples), Image.Resampling.BOX), np.float32)
    known = ~HIDDEN.repeat(_SAMPLES, 1).repeat(_SAMPLES, 2)[:, None]
    planes = known * np.array([*small.transpose(2, 0, 1), np.ones_like(small[..., 0])])
    planes = np.ascontiguousarray(planes)
    places, sums = np.arange(samples) / samples, np.zeros_like(planes)
    for reach in _REACHES:
        # The floor keeps the products clear of subnormal numbers, which are slow.
        blur = np.exp(-0.5 * ((places[:, None] - places) / reach).clip(-7, 7) ** 2)
        blur = (blur / blur.sum(1, keepdims=True) / reach**1.5).astype(np.float32)
        sums += blur @ planes @ blur.T.copy()
    shadings: Pixels = (sums[:, :3] / sums[:, 3:]).round().astype(np.uint8)
    return shadings.transpose(0, 2, 3, 1)


def explained_odds(copies: Result) -> Floats:
    """[copies]; the log-odds of the first one's label, or with a normal class of not being that."""
    probabilities = copies.probabilities.astype(np.float64).clip(1e-30)
    own = np.arange(len(copies.labels)) == copies.ranked(slice(1)).argmax()
    if copies.normal in copies.labels:
        own = np.not_equal(copies.labels, copies.normal)
    shown = probabilities[:, own].sum(1)
    rest = probabilities[:, ~own].sum(1) if copies.kind == SINGLE_LABEL else 1 - shown
    odds: Floats = np.log(shown.clip(1e-30) / rest.clip(1e-30))
    return odds


def heat_of(copies: Result) -> Floats:
    """[rows, columns] from 0 to 1, from the answers about `with_covers`.

    The cells' shares are those whose sums best give the covers' drops, by ridge regression.
    The hottest cell has the explained probability, or less if no cover matters much.
    """
    odds = explained_odds(copies)
    drops = odds[0] - odds[1:]
    # What any cover does, wherever it lies, tells of no place.
    excess = drops - np.median(drops)
    hidden = HIDDEN.reshape(len(CORNERS), -1).astype(float)
    shares = np.linalg.solve(hidden @ hidden.T + _PENALTY * np.eye(len(hidden)), excess) @ hidden
    strength = np.clip(min(drops.max(), excess.max()) / _LEAST_DROP, 0, 1)
    peak = strength / (1 + np.exp(-odds[0]))
    heat: Floats = peak * shares.clip(0) / max(shares.max(), 1e-9)
    return heat.reshape(CELLS, CELLS)
