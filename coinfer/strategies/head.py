"""A model that is a few arrays on top of an encoder. It needs NumPy alone."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import safetensors.numpy

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, Integers, Tensors
from coinfer.core.spec import ModelSpec

HEAD = "head.safetensors"


@dataclass(frozen=True, eq=False)
class Head:
    kind: ClassVar[str]
    inputs: ClassVar[tuple[str, ...]] = ("features",)
    """The names under which it takes vectors."""
    stored_names: ClassVar[dict[str, str]] = {}
    """For each field whose array has another name in the file."""
    counts: Floats
    """[labels]; training images."""

    @classmethod
    def fit(cls, features: Floats, targets: Integers, labels: int) -> Self:
        """On `features: [images, width]` of length 1, and `targets: [images]`."""
        raise NotImplementedError

    def answer(self, features: Floats) -> Answer:
        """What the site says by itself about `features: [images, width]`."""
        raise NotImplementedError

    def reply(self, name: str, vectors: Floats) -> Tensors | None:
        """What it replies to an input of its strategy's own making; None for plain features."""
        return None

    def shapes_of(self, name: str, features: int) -> list[tuple[int, ...]]:
        """Those that one image may have in one of its `inputs`, on so many `features`."""
        return [(features,)]

    @property
    def contribution(self) -> bytes:
        """What its site hands to the aggregators."""
        return b""

    @property
    def part(self) -> Floats | None:
        """What an aggregator needs beside the contributions to make one head of all sites'."""
        return None

    def replying(self) -> Self:
        """Itself with no more than `reply` and `shapes_of` need."""
        return self

    def describe(self, model: ModelSpec) -> ModelSpec:
        """The model's description, with what only this head knows."""
        return model

    def save(self, folder: Path) -> None:
        arrays = {key: np.array(getattr(self, name), "f4", order="C") for key, name in self._keys()}
        (folder / HEAD).write_bytes(safetensors.numpy.save(arrays))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = safetensors.numpy.load(content)
        return cls(**{name: arrays[key] for key, name in cls._keys() if key in arrays})

    @classmethod
    def _keys(cls) -> list[tuple[str, str]]:
        return [(cls.stored_names.get(f.name, f.name), f.name) for f in fields(cls)]


def class_sums(features: Floats, targets: Integers, labels: int) -> Floats:
    """float64 [width, labels], from `features: [images, width]` and `targets: [images]`."""
    sums = np.zeros((labels, features.shape[1]))
    for target, row in zip(targets.tolist(), features, strict=True):
        sums[target] += row
    return sums.T
