"""A site's bank of good patches."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from coinfer.core.answers import Answer
from coinfer.core.arrays import Codes, Floats, Tensors
from coinfer.core.spec import ModelSpec
from coinfer.errors import InvalidInput
from coinfer.strategies.head import HEAD, Head
from coinfer.strategies.patches.bank import FARTHEST, Bank, tile_scores
from coinfer.strategies.patches.centres import centres_of

_FLOOR_QUANTILE = 0.99
"""Of the distances of a site's own patches. A score is made of the hundredth above it. Patches of
unseen groups would not do: where groups are few and differ, their distances would hide defects."""


def answer_of(distances: Floats) -> Answer:
    """A site's vote from its `distances: [tiles, grid²]`. Its confidence falls with its score."""
    confidence = 1 - tile_scores(distances, math.isqrt(distances.shape[1])) / FARTHEST
    probabilities = np.ones((len(distances), 1), np.float32)
    return Answer(probabilities, confidence.clip(0, 1), scores=distances)


@dataclass(frozen=True, eq=False)
class PatchesHead(Head):
    """Its `counts` are the good images, under the one label."""

    kind = "patches"

    bank: Codes
    """[patches, depth]."""
    floor: float = 0.0
    """It answers no smaller distance, as those tell a training image and help to find no defect."""

    @classmethod
    def of_sample(cls, codes: Codes, images: int) -> Self:
        """From `codes: [patches, depth]`, drawn at random from so many images."""
        bank = centres_of(codes)
        floor = float(np.quantile(Bank(bank).distances(codes), _FLOOR_QUANTILE))
        return cls(np.array([images], np.float32), bank, floor)

    @cached_property
    def _searched(self) -> Bank:
        return Bank(self.bank)

    def distances(self, codes: Codes) -> Floats:
        """float32 [tiles, grid²], from `codes: [tiles, grid² × depth]`."""
        if codes.dtype != np.uint8:
            raise InvalidInput("features must be the bytes that the task's patch encoder gives")
        nearest = self._searched.distances(codes.reshape(-1, self.bank.shape[1]))
        return np.maximum(nearest, np.float32(self.floor)).reshape(len(codes), -1)

    def reply(self, name: str, vectors: NDArray[Any]) -> Tensors | None:
        return {"distances": self.distances(vectors)} if name == "features" else None

    def answer(self, features: NDArray[Any]) -> Answer:
        return answer_of(self.distances(features))

    def describe(self, model: ModelSpec) -> ModelSpec:
        return replace(model, patches=model.width // self.bank.shape[1])

    def save(self, folder: Path) -> None:
        arrays = {"counts": np.array(self.counts, "f4"), "floor": np.array(self.floor, "f4")}
        (folder / HEAD).write_bytes(
            safetensors.numpy.save(arrays | {"bank": np.ascontiguousarray(self.bank)})
        )
