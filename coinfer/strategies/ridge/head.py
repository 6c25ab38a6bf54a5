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
from coinfer.strategies.ridge.algebra import PENALTY, answer_of, balance, invert, noise_edge


@dataclass(frozen=True, eq=False)
class RidgeHead(Head):
    """A site's part of ridge regression, for features X and one-hot labels Y."""

    kind = "ridge"
    inputs = ("features", "whitened")
    stored_names: ClassVar = {"gram": "moment"}
    gram: Floats
    """XᵀX, [width, width]; it goes to the aggregators."""
    sums: Floats
    """XᵀY, [width, labels]; it stays at the site."""
    noise: float = 0.0
    """The deviation of the noise on an entry of the Gram matrix, off its diagonal."""

    @classmethod
    def fit(cls, features: Floats, targets: Integers, labels: int) -> Self:
        exact = features.astype(np.float64)
        counts = np.bincount(targets, minlength=labels).astype(np.float64)
        return cls(counts, exact.T @ exact, class_sums(exact, targets, labels))

    @cached_property
    def _weights(self) -> Floats:
        edge = noise_edge(float(self.noise), len(self.gram))
        if not edge:
            return np.linalg.solve(self.gram + PENALTY * np.eye(len(self.gram)), self.sums)
        return invert(self.gram, edge) @ self.sums * balance(self.counts, edge)

    @cached_property
    def contribution(self) -> bytes:
        return self.gram.astype("<f4").tobytes()

    def describe(self, model: ModelSpec) -> ModelSpec:
        digest, noise = digest_bytes(self.contribution), float(self.noise)
        return replace(model, score="partial", contribution=digest, noise=noise)

    def answer(self, features: Floats) -> Answer:
        return answer_of(features @ self._weights, self.counts > 0)

    def reply(self, name: str, vectors: Floats) -> Tensors | None:
        return {"scores": vectors @ self.sums} if name == "whitened" else None
