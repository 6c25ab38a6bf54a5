"""Brightness, colour and texture of an image, which tell a blank frame from a real one.

A small network that is trained on few images can be sure of a black frame, and no rule can see
that in its answer.
"""

from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from coinfer.core.arrays import Floats, Pixels

STATISTICS = 25
_SIDE = 32
_CHANNELS = np.array([[1 / 3, 1 / 3, 1 / 3], [2, -2, 0], [-1, -1, 2]], np.float32)
"""From RGB to brightness and two colour differences."""
_RANKS = [20, 256, 512, 768, 1003]
_SLOPES = np.zeros((11, 3), np.float32)
"""How much more distant pixels differ than neighbours. In noise they do not."""
_SLOPES[[3, 6]] = -0.5
_SLOPES[7:9, 0], _SLOPES[9:11, 1], _SLOPES[0, 2] = 0.5, 0.5, 1
_LEAST_SPREAD = 0.05
NEIGHBOURS = 3
_MOST_EXAMPLES = 500
_Row = Annotated[tuple[float, ...], Field(min_length=STATISTICS, max_length=STATISTICS)]


def appearance(pixels: Pixels) -> Floats:
    """[images, STATISTICS], from [images, size, size, 3]. It hardly depends on the size."""
    from coinfer.images.decoding import resize

    images = len(pixels)
    flat = _CHANNELS @ resize(pixels, _SIDE).reshape(images, -1, 3).transpose(0, 2, 1)
    channels, means = flat.reshape(images, 3, _SIDE, _SIDE), flat.mean(2)
    levels = [means, channels[..., 10:22, 10:22].mean((2, 3)), np.sort(flat[:, 0])[:, _RANKS]]
    spreads = [abs(flat - means[..., None]).mean(2)]
    for step, some in [(1, channels), (3, channels[:, :1]), (9, channels[:, :1])]:
        spreads.append(abs(some[:, :, step:] - some[:, :, :-step]).mean((2, 3)))
        spreads.append(abs(some[:, :1, :, step:] - some[:, :1, :, :-step]).mean((2, 3)))
    logs = np.log(np.hstack(spreads) + 0.25)
    return np.hstack([np.hstack(levels) / 64, logs, logs @ _SLOPES])


class UsualAppearance(BaseModel):
    """The statistics of some real images."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    examples: tuple[_Row, ...] = Field(min_length=NEIGHBOURS, max_length=_MOST_EXAMPLES)

    @classmethod
    def fit(cls, statistics: Floats) -> Self:
        rows = np.linspace(0, len(statistics) - 1, min(len(statistics), _MOST_EXAMPLES))
        return cls(examples=statistics[rows.astype(int)].astype(float).round(3).tolist())

    @cached_property
    def _scaled(self) -> tuple[Floats, Floats, Floats]:
        examples = np.array(self.examples)
        spreads = np.maximum(examples.std(0), _LEAST_SPREAD)
        examples /= spreads
        return spreads, examples.T, (examples**2).sum(1)

    def distances(self, statistics: Floats) -> Floats:
        """[images]; the mean distance to the nearest few examples, in their deviations."""
        spreads, examples, lengths = self._scaled
        scaled = statistics / spreads
        nearest = np.partition(lengths - 2 * scaled @ examples, NEIGHBOURS - 1)[:, :NEIGHBOURS]
        distances: Floats = np.sqrt(abs(nearest + (scaled**2).sum(1, keepdims=True))).mean(1)
        return distances
