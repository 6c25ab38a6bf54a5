"""Brightness, colour and texture of an image, which tell a blank frame from a real one.

A small network that is trained on few images can be sure of a black frame, and no rule can see
that in its answer.
"""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from coinfer.core.arrays import Floats, Pixels

STATISTICS = 12
_SIDE = 32
_CHANNELS = np.array([[1 / 3, 1 / 2, -1 / 4], [1 / 3, -1 / 2, -1 / 4], [1 / 3, 0, 1 / 2]], "f4")
"""From RGB to brightness and two colour differences."""
_LEAST_SPREAD = 0.05


def appearance(pixels: Pixels) -> Floats:
    """[images, STATISTICS], from [images, size, size, 3]. It hardly depends on the size."""
    from coinfer.data.images import resize

    images = len(pixels)
    channels = _CHANNELS.T @ resize(pixels, _SIDE).reshape(images, -1, 3).transpose(0, 2, 1)
    means = channels.mean(2)
    channels -= means[..., None]
    grey = channels[:, 0].reshape(images, _SIDE, _SIDE)
    spreads = [abs(channels).mean(2)]
    for step in (1, 3, 9):
        changes = grey[:, step:] - grey[:, :-step], grey[..., step:] - grey[..., :-step]
        spreads += [abs(change).mean((1, 2)) for change in changes]
    return np.column_stack([means / 64, np.log(np.column_stack(spreads) + 0.25)])


class UsualAppearance(BaseModel):
    """A Gaussian on the statistics."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    mean: tuple[float, ...] = Field(min_length=STATISTICS, max_length=STATISTICS)
    whitening: tuple[tuple[float, ...], ...]

    @model_validator(mode="after")
    def _is_square(self) -> Self:
        if [len(row) for row in self.whitening] != [STATISTICS] * STATISTICS:
            raise ValueError("the whitening must be square")
        return self

    @classmethod
    def fit(cls, statistics: Floats) -> Self:
        covariance = np.cov(statistics.T) + _LEAST_SPREAD**2 * np.eye(STATISTICS)
        whitening = np.linalg.cholesky(np.linalg.inv(covariance))
        return cls(mean=statistics.mean(0).tolist(), whitening=whitening.tolist())

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        return np.array(self.mean), np.array(self.whitening)

    def distances(self, statistics: Floats) -> Floats:
        """[images]; Mahalanobis distances."""
        mean, whitening = self._arrays
        distances: Floats = np.linalg.norm((statistics - mean) @ whitening, axis=1)
        return distances
