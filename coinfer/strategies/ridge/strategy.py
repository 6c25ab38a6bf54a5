"""Sites hand over a Gram matrix, are sent whitened features, and reply with partial scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.core.answers import within
from coinfer.core.arrays import Tensors, images_in
from coinfer.core.spec import EncoderSpec, ModelSpec
from coinfer.errors import InvalidInput
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.ridge.folding import gram_width
from coinfer.strategies.ridge.gram import GramMatrix
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.ridge.plan import RidgePlan
from coinfer.strategies.ridge.sum import Sum
from coinfer.strategies.ridge.whitening import Whitening
from coinfer.strategies.strategy import Plan, Strategy

LARGEST_SCORE = 1e9


class Ridge(Strategy):
    name = "ridge"
    head = RidgeHead
    rules = (Sum(),)
    needs_encoder = True

    def check(self, model: ModelSpec, encoder: EncoderSpec | None) -> None:
        if not (encoder and model.takes_features(encoder) and model.width == encoder.width):
            raise InvalidInput(
                "the model's Gram matrix is not from this task's encoder; "
                "fit it again with `coinfer client --data DIR --recipe ridge`"
            )
        if not model.contribution or model.score != "partial":
            raise InvalidInput("a ridge model contributes a Gram matrix, and gives partial scores")

    def contribution_bytes(self, model: ModelSpec) -> int:
        return 4 * gram_width(model) ** 2

    def read_contribution(self, content: bytes | bytearray, model: ModelSpec) -> GramMatrix:
        matrix = np.frombuffer(content, "<f4").reshape(gram_width(model), -1)
        return GramMatrix.checked(matrix, model)

    def pool(self, cohort: Cohort, contributions: Sequence[Any]) -> Whitening:
        return Whitening(cohort, contributions)

    def plan(self, cohort: Cohort, pooled: Any, encoder: EncoderSpec | None) -> Plan:
        return RidgePlan(cohort, pooled)

    def blank(self, model: ModelSpec, encoder: EncoderSpec | None) -> Tensors:
        return {"whitened": np.zeros((1, gram_width(model)), np.float32)}

    def reply_bytes(self, model: ModelSpec) -> int:
        return 4 * (3 * len(model.labels) + 1)

    def fault(self, reply: Tensors, inputs: Tensors, model: ModelSpec) -> str | None:
        shape = images_in(inputs), len(model.labels)
        if reply.keys() != {"scores"} or reply["scores"].shape != shape:
            return "shape"
        return None if within(reply["scores"], -LARGEST_SCORE, LARGEST_SCORE) else "evidence"
