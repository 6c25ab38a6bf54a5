"""Sites hand over nothing, and each is sent a query in the smallest form that it can use."""

from typing import Any

import numpy as np

from coinfer.core.answers import Answer, fault
from coinfer.core.arrays import Tensors, images_in
from coinfer.core.spec import EncoderSpec, ModelSpec
from coinfer.errors import InvalidInput
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.rule import Unfitted
from coinfer.strategies.strategy import Plan, Strategy
from coinfer.strategies.voting import weighted
from coinfer.strategies.voting.blend import Blend
from coinfer.strategies.voting.evidence import Evidence
from coinfer.strategies.voting.learned import Learned
from coinfer.strategies.voting.means import MeansHead
from coinfer.strategies.voting.robust import Robust

_REQUIRED = {"probabilities", "confidence"}
_ALLOWED = {*_REQUIRED, "evidence", "exits"}


class Voting(Strategy):
    name = "voting"
    head = MeansHead
    rules = (*weighted.RULES, Evidence(), Blend(), Robust(), Unfitted(Learned))

    def check(self, model: ModelSpec, encoder: EncoderSpec | None) -> None:
        if model.contribution or model.noise or model.score == "partial":
            raise InvalidInput("a model that votes gives whole answers, and contributes nothing")

    def plan(self, cohort: Cohort, pooled: Any, encoder: EncoderSpec | None) -> Plan:
        return _Forms(cohort, encoder)

    def blank(self, model: ModelSpec, encoder: EncoderSpec | None) -> Tensors:
        if encoder and model.takes_features(encoder):
            return {"features": np.zeros((1, encoder.width), np.float32)}
        return {"pixels": np.full((1, model.input_size, model.input_size, 3), 128, np.uint8)}

    def reply_bytes(self, model: ModelSpec) -> int:
        return 4 * (len(model.labels) * (2 if model.score == "evidence" else 1) + 1)

    def fault(self, reply: Tensors, inputs: Tensors, model: ModelSpec) -> str | None:
        if not _REQUIRED <= reply.keys() <= _ALLOWED:
            return "shape"
        for name, array in reply.items():
            if (array.itemsize == 1) != (name == "exits"):
                return "shape"
        return fault(Answer(**reply), images_in(inputs), len(model.labels))


class _Forms(Plan):
    """Pixels are scaled once for each input size, however many clients have it."""

    def __init__(self, cohort: Cohort, encoder: EncoderSpec | None) -> None:
        self._sizes = {
            row: model.input_size
            for row, model in enumerate(cohort.models)
            if model.strategy == Voting.name and not model.takes_features(encoder)
        }
        self._distinct = set(self._sizes.values())

    def transform(self, query: Tensors) -> Tensors:
        forms: Tensors = {}
        for size in self._distinct if "pixels" in query else ():
            pixels = query["pixels"]
            if size * size < pixels.shape[1] * pixels.shape[2]:
                from coinfer.images.decoding import resize

                pixels = resize(pixels, size)
            forms[f"pixels {size}"] = pixels
        return forms

    def inputs(self, row: int, query: Tensors) -> Tensors:
        if row in self._sizes:
            return {"pixels": query[f"pixels {self._sizes[row]}"]}
        return {"features": query["features"]}

    def answer(self, row: int, reply: Tensors, query: Tensors) -> Answer:
        # Which exit answered is for audits alone.
        return Answer(reply["probabilities"], reply["confidence"], reply.get("evidence"))
