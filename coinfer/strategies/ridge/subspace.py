"""Telling unfamiliar images with no Gram matrix: by the mean and a few leading directions."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from coinfer.core.arrays import Floats
from coinfer.core.matrices import Matrix
from coinfer.strategies.ridge.folding import folded

_DIRECTIONS = 16
_IMAGES_A_DIRECTION = 20
"""With nearly a direction for each image, the directions would be the images."""
_ITERATIONS = 20
_HALF_FAMILIAR = 3.0
"""An image with this many times the usual squared distance has a familiarity of a half."""
_LEAST_USUAL = 1e-4


class Subspace(BaseModel):
    model_config = ConfigDict(frozen=True)

    basis: Matrix
    """[1 + directions, width]; the mean, and then the directions. The features may be folded."""
    usual: float = Field(gt=0, le=1)
    """The mean squared distance of the training images."""

    @classmethod
    def of(cls, gram: Floats, total: Floats, images: float) -> Self:
        """From the Gram matrix of some images' features, and `total: [width]`, their sum."""
        mean = total / images
        scatter = gram / images - np.outer(mean, mean)
        count = min(_DIRECTIONS, int(images // _IMAGES_A_DIRECTION), len(gram) // 4)
        span = np.random.default_rng(0).normal(size=(len(gram), 2 * count))
        for _ in range(_ITERATIONS):
            span = np.linalg.qr(scatter @ span).Q
        variances, turn = np.linalg.eigh(span.T @ scatter @ span)
        usual = np.clip(scatter.trace() - variances[count:].sum(), _LEAST_USUAL, 1)
        return cls(basis=Matrix.of(np.vstack([mean, (span @ turn[:, count:]).T])), usual=usual)

    def distances(self, features: Floats) -> Floats:
        """[images]"""
        mean, directions = self.basis.array[0], self.basis.array[1:]
        offsets = folded(features, len(mean)) - mean
        distances: Floats = np.linalg.norm(offsets - offsets @ directions.T @ directions, axis=1)
        return distances

    def familiarity_at(self, distances: Floats) -> Floats:
        return np.asarray(1 / (1 + (distances**2 / self.usual / _HALF_FAMILIAR) ** 2), np.float32)

    def familiarity(self, features: Floats) -> Floats:
        """[images], in (0, 1]."""
        return self.familiarity_at(self.distances(features))
