"""A site's half of the regressions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, Integers
from coinfer.core.findings import NOT_KNOWN
from coinfer.core.spec import ModelSpec
from coinfer.strategies.ridge.algebra import PENALTY, REVISION, invert, noise_edge, penalty_of
from coinfer.strategies.ridge.head import RidgeHead, products

STIFFNESS = 5.0
"""Findings are rarer and fainter than classes, so their λ is this many times larger."""
_SHARPNESS = 8.0


def answer_of(scores: Floats) -> Answer:
    """From `scores: [images, findings]`, which aim at 1 for present and 0 for absent."""
    logits = (_SHARPNESS * (scores.astype(np.float64) - 0.5)).clip(-60, 60)
    probabilities = (1 / (1 + np.exp(-logits))).astype(np.float32)
    confidence = np.maximum(probabilities, 1 - probabilities).min(1)
    return Answer(probabilities, confidence, scores=scores.astype(np.float32))


@dataclass(frozen=True, eq=False)
class FindingsHead(RidgeHead):
    """Its `counts` are of the images that have each finding."""

    kind = "findings"

    images: float = 0.0

    @classmethod
    def fit(cls, features: Floats, targets: Integers, labels: int) -> Self:
        """`targets` are marks. One that is not known counts as the site's rate of the finding."""
        counts, is_known = (targets > 0).sum(0).astype(np.float64), targets != NOT_KNOWN
        sums = products(features, np.where(is_known, targets, counts / is_known.sum(0).clip(1)))
        return cls(counts, products(features), sums, 0.0, REVISION, len(features))

    @cached_property
    def _weights(self) -> Floats:
        edge = noise_edge(float(self.noise), len(self.gram))
        penalty = PENALTY if edge else penalty_of(self.gram.astype(np.float64))
        return invert(self.gram, edge, STIFFNESS * penalty) @ self.sums

    def describe(self, model: ModelSpec) -> ModelSpec:
        return replace(super().describe(model), images=int(self.images))

    def shapes_of(self, name: str, features: int) -> list[tuple[int, ...]]:
        if name != "whitened":
            return [(features,)]
        return [(whitenings + 1, len(self.gram)) for whitenings in range(len(self.counts))]

    def answer(self, features: Floats) -> Answer:
        return replace(answer_of(self.scores(features)), scores=None)
