"""A site's half of ridge regression on all sites' images."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, Integers, Tensors
from coinfer.core.spec import ModelSpec
from coinfer.core.storage import digest_bytes
from coinfer.strategies.head import Head, class_sums
from coinfer.strategies.ridge.algebra import (
    PENALTY,
    REVISION,
    answer_of,
    balance,
    invert,
    noise_edge,
    penalty_of,
    shifted,
)
from coinfer.strategies.ridge.folding import folded

_IMAGES_AT_ONCE = 4096


def products(features: Floats, others: Floats | None = None) -> Floats:
    """featuresᵀ · others in float64, by default the Gram matrix, with no whole copy of either."""
    total = np.zeros((features.shape[1], (features if others is None else others).shape[1]))
    for start in range(0, len(features), _IMAGES_AT_ONCE):
        exact = features[rows := slice(start, start + _IMAGES_AT_ONCE)].astype(np.float64)
        total += exact.T @ (exact if others is None else others[rows])
    return total


@dataclass(frozen=True, eq=False)
class RidgeHead(Head):
    """A site's part of ridge regression, for features X and one-hot labels Y."""

    kind = "ridge"
    inputs = ("features", "whitened")
    stored_names: ClassVar = {"gram": "moment"}
    gram: Floats
    """XᵀX, [width, width]; it goes to the aggregators. With noise, X may be folded."""
    sums: Floats
    """XᵀY, [width, labels]; it stays at the site."""
    noise: float = 0.0
    """The deviation of the noise on an entry of the Gram matrix, off its diagonal."""
    revision: int = 0

    @classmethod
    def fit(cls, features: Floats, targets: Integers, labels: int) -> Self:
        counts = np.bincount(targets, minlength=labels).astype(np.float64)
        sums = class_sums(features, targets, labels)
        return cls(counts, products(features), sums, 0.0, REVISION)

    @cached_property
    def _weights(self) -> Floats:
        edge = noise_edge(float(self.noise), len(self.gram))
        if not edge:
            penalty = penalty_of(self.gram.astype(np.float64)) if self.revision else PENALTY
            return np.linalg.solve(shifted(self.gram, penalty), self.sums)
        return invert(self.gram, edge) @ self.sums * balance(self.counts, edge)

    @property
    def contribution(self) -> bytes:
        return self.gram.astype("<f4", copy=False).tobytes()

    @property
    def part(self) -> Floats:
        return self.sums

    def describe(self, model: ModelSpec) -> ModelSpec:
        digest, noise = digest_bytes(self.contribution), float(self.noise)
        revision = int(self.revision)
        return replace(model, score="partial", contribution=digest, noise=noise, revision=revision)

    def replying(self) -> Self:
        return replace(self, gram=np.empty((len(self.gram), 0)))

    def shapes_of(self, name: str, features: int) -> list[tuple[int, ...]]:
        return [(len(self.gram) if name == "whitened" else features,)]

    def seen(self, features: Floats) -> Floats:
        """Features in the form that the Gram matrix is of."""
        return folded(features, len(self.gram))

    def scores(self, features: Floats) -> Floats:
        """[images, labels], of the site's own regression."""
        return self.seen(features) @ self._weights

    def answer(self, features: Floats) -> Answer:
        return answer_of(self.scores(features), self.counts > 0)

    def reply(self, name: str, vectors: Floats) -> Tensors | None:
        return {"scores": vectors @ self._exact_sums} if name == "whitened" else None

    @cached_property
    def _exact_sums(self) -> Floats:
        """A score is small beside the terms that it adds up, so float32 would lose its digits."""
        return self.sums.astype(np.float64)
