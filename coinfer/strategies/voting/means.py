"""The head of the recipe backbone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coinfer.core.answers import DISTANCE_POWER, EVIDENCE_FLOOR, LEAST_DISTANCE, Answer
from coinfer.core.arrays import Floats, Integers, unit_length
from coinfer.strategies.head import Head, class_sums

# Less is more accurate on cells, but lets the answers tell training images from others.
_SHRINKAGE = 2.0
_USUAL_WIDTH = 768
"""Wider features need more of it, as each training image then has a direction to itself."""
_FEW_IMAGES = 50
_UNIT_DISTANCE = 0.4
"""In 1 − cosine. An image of the class gets evidence near 0, and a strange one near −4."""


@dataclass(frozen=True, eq=False)
class MeansHead(Head):
    """The distance to each class's mean, less the directions in which a class's images differ.

    It hardly depends on which other classes a site holds, so sites' distances compare.
    """

    kind = "means"
    whitening: Floats
    """[width, width]"""
    means: Floats
    """[width, labels]; whitened, and of length 1."""

    @classmethod
    def fit(cls, features: Floats, targets: Integers, labels: int) -> Self:
        counts, width = np.bincount(targets, minlength=labels), features.shape[1]
        means = class_sums(features, targets, labels).T / np.maximum(counts, 1)[:, None]
        residuals = features - means[targets]
        # A covariance from few images is mostly noise, so it then counts for less.
        covariance = residuals.T @ residuals / (len(features) + _FEW_IMAGES)
        shrinkage = _SHRINKAGE / width * max(1, width / _USUAL_WIDTH) ** 2
        factor = np.linalg.cholesky(covariance + shrinkage * np.eye(width))
        whitening = np.linalg.inv(factor).T
        return cls(counts.astype(np.float64), whitening, unit_length(means @ whitening).T)

    def answer(self, features: Floats) -> Answer:
        cosines = unit_length(features @ self.whitening) @ self.means
        squares = np.maximum(((1 - cosines) / _UNIT_DISTANCE) ** 2, LEAST_DISTANCE)
        evidence = np.where(self.counts > 0, -squares, EVIDENCE_FLOOR).astype(np.float32)
        odds = (evidence.max(1, keepdims=True) / evidence) ** DISTANCE_POWER * (self.counts > 0)
        return Answer(odds / odds.sum(1, keepdims=True), np.exp(evidence.max(1)), evidence)
