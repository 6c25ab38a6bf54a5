"""Sites hand over nothing, and give each patch's distance to their nearest. The least wins."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from coinfer.core.anomaly_results import ANOMALOUS, AnomalyResult
from coinfer.core.answers import Answer, within
from coinfer.core.arrays import Floats, Tensors, images_in
from coinfer.core.kinds import ANOMALY
from coinfer.core.results import Result
from coinfer.core.spec import EncoderSpec, ModelSpec
from coinfer.errors import InvalidInput
from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.patches.bank import (
    FARTHEST,
    scoring_patches,
    smoothed,
    tile_scores,
    variety,
)
from coinfer.strategies.patches.head import PatchesHead, answer_of
from coinfer.strategies.rule import Rule, Scored
from coinfer.strategies.strategy import Plan, Strategy


def _distances(votes: Votes) -> Floats:
    """[clients, tiles, patches]"""
    return np.array([answer.scores for answer in votes.answers])


class Nearest(Rule):
    name = "nearest"
    summary = "Each patch is as far from good as the nearest patch in any site's bank."
    kinds = (ANOMALY,)

    def why_unusable(self, cohort: Cohort) -> str:
        return "" if self.suits(cohort) else "the rule 'nearest' needs an anomaly task"

    def suits(self, cohort: Cohort) -> bool:
        return bool(cohort.models) and cohort.models[0].strategy == Patches.name

    def score(self, votes: Votes) -> Scored:
        """A site's weight is the share of the score's patches to which it is nearest.

        Most other patches are at the floors, where the site with the lowest would win them all.
        """

        def weights() -> Floats:
            least = (distances := _distances(votes)).min(0)
            worst = least.argsort(1)[:, -scoring_patches(math.isqrt(least.shape[1])) :]
            is_nearest = np.take_along_axis(distances == least, worst[None], 2)
            shares: Floats = (is_nearest / is_nearest.sum(0)).mean(2).T
            return shares

        return Scored(np.ones((votes.images, len(votes.labels))), weights)

    def familiarity(self, votes: Votes) -> Floats:
        """It is the query's own, and so the same in every answer."""
        familiar = votes.answers[0].familiarity
        return np.zeros(votes.images, np.float32) if familiar is None else familiar

    def result(self, votes: Votes, explain: bool) -> Result:
        """Only a calibration tells what score is good, so until then the odds are even."""
        result, distances = super().result(votes, explain), _distances(votes).min(0)
        assert isinstance(result, AnomalyResult)
        grid = math.isqrt(distances.shape[1])
        return replace(
            result,
            labels=(votes.labels[0], ANOMALOUS),
            normal=votes.labels[0],
            probabilities=np.full((votes.images, 2), 0.5, np.float32),
            anomaly=tile_scores(distances, grid).astype(np.float32),
            heat=smoothed(distances, grid).astype(np.float32),
        )


class Patches(Strategy):
    name = "patches"
    kind = ANOMALY
    head = PatchesHead
    rules = (Nearest(),)
    needs_encoder = True

    def check(self, model: ModelSpec, encoder: EncoderSpec | None) -> None:
        tiling = encoder.tiling if encoder and model.takes_features(encoder) else None
        if not (
            encoder and tiling and (model.width, model.patches) == (encoder.width, tiling.grid**2)
        ):
            raise InvalidInput(
                "the model's bank is not from this task's encoder; "
                "fit it again with `coinfer client --data DIR --recipe patches`"
            )
        if model.contribution or model.noise or len(model.labels) != 1:
            raise InvalidInput("a bank of patches has one class, and contributes nothing")

    def plan(self, cohort: Cohort, pooled: Any, encoder: EncoderSpec | None) -> Plan:
        return _AsTheyAre(cohort.models[0].patches)

    def blank(self, model: ModelSpec, encoder: EncoderSpec | None) -> Tensors:
        return {"features": np.zeros((1, model.width), np.uint8)}

    def reply_bytes(self, model: ModelSpec) -> int:
        return 4 * (model.patches + 2)

    def fault(self, reply: Tensors, inputs: Tensors, model: ModelSpec) -> str | None:
        distances, shape = reply.get("distances"), (images_in(inputs), model.patches)
        if (
            len(reply) != 1
            or distances is None
            or distances.shape != shape
            or distances.itemsize == 1
        ):
            return "shape"
        return None if within(distances, 0, FARTHEST) else "evidence"


class _AsTheyAre(Plan):
    def __init__(self, patches: int) -> None:
        self._patches = patches

    def transform(self, query: Tensors) -> Tensors:
        return {"familiarity": variety(query["features"], self._patches)}

    def inputs(self, row: int, query: Tensors) -> Tensors:
        return {"features": query["features"]}

    def answer(self, row: int, reply: Tensors, query: Tensors) -> Answer:
        return replace(answer_of(reply["distances"]), familiarity=query["familiarity"])
