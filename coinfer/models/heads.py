"""Models that are a few arrays on top of an encoder. They need NumPy alone."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import safetensors.numpy

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, Integers
from coinfer.core.ridge import PENALTY, answer_of

HEAD = "head.safetensors"


@dataclass(frozen=True, eq=False)
class Head:
    kind: ClassVar[str]
    counts: Floats
    """[labels]; training images."""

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

    @classmethod
    def fit(cls, features: Floats, targets: Integers, labels: int) -> Self:
        exact = features.astype(np.float64)
        counts = np.bincount(targets, minlength=labels).astype(np.float64)
        return cls(counts, exact.T @ exact, class_sums(exact, targets, labels))

    @cached_property
    def _weights(self) -> Floats:
        return np.linalg.solve(self.moment + PENALTY * np.eye(len(self.moment)), self.sums)

    def answer(self, features: Floats) -> Answer:
        return answer_of(features @ self._weights, self.counts > 0)

    def respond(self, vectors: Floats) -> Answer:
        """They are whitened by all sites' moments, so the scores are summands."""
        scores = vectors @ self.sums
        return replace(answer_of(scores, self.counts > 0), evidence=None, scores=scores)


HEADS: dict[str, type[Head]] = {head.kind: head for head in (RidgeHead,)}
