"""Models that are a few arrays on top of an encoder. They need NumPy alone."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import safetensors.numpy

from coinfer.core.answers import DISTANCE_POWER, EVIDENCE_FLOOR, LEAST_DISTANCE, Answer
from coinfer.core.arrays import Floats, Integers, unit_length
from coinfer.core.ridge import PENALTY, answer_of, balance, invert, noise_edge
from coinfer.core.spec import MomentSpec

HEAD = "head.safetensors"
# Less is more accurate on cells, but lets the answers tell training images from others.
_SHRINKAGE = 2.0
_FEW_IMAGES = 50
_UNIT_DISTANCE = 0.4
"""In 1 − cosine. An image of the class gets evidence near 0, and a strange one near −4."""


@dataclass(frozen=True, eq=False)
class Head:
    kind: ClassVar[str]
    counts: Floats
    """[labels]; training images."""

    @classmethod
    def fit(cls, features: Floats, targets: Integers, labels: int) -> Self:
        """On `features: [images, width]` of length 1, and `targets: [images]`."""
        raise NotImplementedError

    def answer(self, features: Floats) -> Answer:
        """What the site says by itself about `features: [images, width]`."""
        raise NotImplementedError

    def respond(self, vectors: Floats) -> Answer:
        """What it says to an aggregator, which sends `vectors: [images, width]`."""
        return self.answer(vectors)

    def save(self, folder: Path) -> None:
        arrays = {f.name: np.array(getattr(self, f.name), "f4", order="C") for f in fields(self)}
        (folder / HEAD).write_bytes(safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**safetensors.numpy.load((folder / HEAD).read_bytes()))


def class_sums(features: Floats, targets: Integers, labels: int) -> Floats:
    """float64 [width, labels], from `features: [images, width]` and `targets: [images]`."""
    sums = np.zeros((labels, features.shape[1]))
    np.add.at(sums, targets, features)
    return sums.T


@dataclass(frozen=True, eq=False)
class RidgeHead(Head):
    """A site's part of ridge regression, for features X and one-hot labels Y."""

    kind = "ridge"
    moment: Floats
    """XᵀX, [width, width]; it goes to the aggregators."""
    sums: Floats
    """XᵀY, [width, labels]; it stays at the site."""
    noise: float = 0.0
    """The deviation of the noise on an entry of the moment, off its diagonal."""

    @classmethod
    def fit(cls, features: Floats, targets: Integers, labels: int) -> Self:
        exact = features.astype(np.float64)
        counts = np.bincount(targets, minlength=labels).astype(np.float64)
        return cls(counts, exact.T @ exact, class_sums(exact, targets, labels))

    @cached_property
    def _weights(self) -> Floats:
        edge = noise_edge(float(self.noise), len(self.moment))
        if not edge:
            return np.linalg.solve(self.moment + PENALTY * np.eye(len(self.moment)), self.sums)
        return invert(self.moment, edge) @ self.sums * balance(self.counts, edge)

    @property
    def spec(self) -> MomentSpec:
        return MomentSpec(float(self.noise), len(self.moment))

    def answer(self, features: Floats) -> Answer:
        return answer_of(features @ self._weights, self.counts > 0)

    def respond(self, vectors: Floats) -> Answer:
        """They are whitened by all sites' moments, so the scores are summands."""
        scores = vectors @ self.sums
        return replace(answer_of(scores, self.counts > 0), evidence=None, scores=scores)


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
        factor = np.linalg.cholesky(covariance + _SHRINKAGE / width * np.eye(width))
        whitening = np.linalg.inv(factor).T
        return cls(counts.astype(np.float64), whitening, unit_length(means @ whitening).T)

    def answer(self, features: Floats) -> Answer:
        cosines = unit_length(features @ self.whitening) @ self.means
        squares = np.maximum(((1 - cosines) / _UNIT_DISTANCE) ** 2, LEAST_DISTANCE)
        evidence = np.where(self.counts > 0, -squares, EVIDENCE_FLOOR).astype(np.float32)
        odds = (evidence.max(1, keepdims=True) / evidence) ** DISTANCE_POWER * (self.counts > 0)
        return Answer(odds / odds.sum(1, keepdims=True), np.exp(evidence.max(1)), evidence)


HEADS: dict[str, type[Head]] = {head.kind: head for head in (RidgeHead, MeansHead)}
