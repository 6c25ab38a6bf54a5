"""An outcome as output tensors, each in the JSON or in binary after it, as the caller asked."""

from collections.abc import Callable
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from starlette.responses import Response

from coinfer.errors import InvalidInput, unknown_name
from coinfer_gateway.batching import Outcome
from coinfer_gateway.oip.requests import HEADER_LENGTH, Inference, Output

MODEL, VERSION = "coinfer", "1"


def _classes(outcome: Outcome) -> NDArray[np.object_]:
    return np.array(outcome.labels, object)


OUTPUTS: dict[str, tuple[str, list[int], Callable[[Outcome], NDArray[Any]]]] = {
    "label": ("BYTES", [-1], lambda o: _classes(o)[o.probabilities.argmax(1)]),
    "probability": ("FP32", [-1], lambda o: o.probabilities.max(1)),
    "probabilities": ("FP32", [-1, -1], lambda o: o.probabilities),
    # The columns of `probabilities`, in every reply, as they change when clients come and go.
    "classes": ("BYTES", [-1], _classes),
    "familiarity": ("FP32", [-1], lambda o: o.familiarity),
}


def wanted_outputs(inference: Inference) -> list[Output]:
    for output in inference.outputs or ():
        if output.name not in OUTPUTS:
            raise unknown_name("output", output.name, OUTPUTS)
        if (
            output.parameters
            and output.parameters.classification
            and output.name != "probabilities"
        ):
            raise InvalidInput("ask for `classification` on the output `probabilities`")
    return inference.outputs or [Output(name=name) for name in OUTPUTS]


def reply(inference: Inference, outputs: list[Output], outcome: Outcome) -> Response:
    tensors, blobs = [], []
    for output in outputs:
        given = output.parameters
        datatype, _, compute = OUTPUTS[output.name]
        values = compute(outcome)
        if given and given.classification:
            datatype, values = "BYTES", _ranked(outcome, given.classification)
        tensor: dict[str, Any] = {"name": output.name, "datatype": datatype, "shape": values.shape}
        chosen = given.binary_data if given else None
        if inference.options.binary_data_output if chosen is None else chosen:
            blobs.append(_binary(datatype, values))
            tensor["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            tensor["data"] = values.ravel().tolist()
        tensors.append(tensor)
    facts = {"rule": outcome.rule, "asked": outcome.asked, "answered": outcome.answered}
    content = {"model_name": MODEL, "model_version": VERSION, "parameters": facts}
    # KServe's client needs an id in the reply even if it sent none.
    text = orjson.dumps(content | {"id": inference.id or "", "outputs": tensors})
    if not blobs:
        return Response(text, media_type="application/json")
    headers = {HEADER_LENGTH: str(len(text))}
    return Response(b"".join([text, *blobs]), 200, headers, "application/octet-stream")


def _ranked(outcome: Outcome, count: int) -> NDArray[np.object_]:
    """Triton's classification extension: [images, count] of `score:index:label`."""
    ranks = [
        [
            f"{row[i]:f}:{i}:{outcome.labels[i]}"
            for i in (-row).argsort(kind="stable").tolist()[:count]
        ]
        for row in outcome.probabilities
    ]
    return np.array(ranks, object)


def _binary(datatype: str, values: NDArray[Any]) -> bytes:
    if datatype == "FP32":
        return values.astype("<f4").tobytes()
    texts = [text.encode() for text in values.ravel()]
    return b"".join(len(text).to_bytes(4, "little") + text for text in texts)
