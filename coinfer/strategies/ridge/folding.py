"""A fixed projection to fewer features, for sites that add noise, as that grows with the width."""

import hashlib
from functools import cache

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.core.spec import ModelSpec

FOLDED_WIDTH = 768


def gram_width(model: ModelSpec) -> int:
    return min(model.width, FOLDED_WIDTH) if model.noise and model.revision else model.width


def folded(rows: Floats, width: int = FOLDED_WIDTH) -> Floats:
    """[rows, at most `width`]: runs of that many values are added up, each with a fixed sign.

    Lengths and inner products stay nearly as they were.
    """
    if rows.shape[1] <= width:
        return rows
    signed = np.pad(rows * _signs(rows.shape[1]), [(0, 0), (0, -rows.shape[1] % width)])
    sums: Floats = signed.reshape(len(rows), signed.shape[1] // width, width).sum(1)
    return sums


def unfolded(rows: Floats, width: int) -> Floats:
    """The transpose of `folded`, so that `unfolded(v) · x` equals `v · folded(x)`."""
    return rows[:, np.arange(width) % rows.shape[1]] * _signs(width)


@cache
def _signs(width: int) -> Floats:
    """Stored heads depend on these, so they come from no library's random numbers."""
    digits = np.frombuffer(hashlib.shake_128(b"coinfer folding").digest(width), np.uint8)
    return np.where(digits < 128, 1, -1).astype(np.float32)
