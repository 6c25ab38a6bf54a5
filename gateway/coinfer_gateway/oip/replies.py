"""A result as output tensors, each in the JSON or in binary after it, as the caller asked."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from starlette.responses import Response, StreamingResponse

from coinfer.core.kinds import ANOMALY, MULTI_LABEL
from coinfer.core.results import Result
from coinfer.errors import InvalidInput, unknown_name
from coinfer_gateway.oip.requests import HEADER_LENGTH, Inference, Output
from coinfer_gateway.responses import CHUNK_VALUES, dumps, json_pieces, json_response, row_chunks

MODEL, VERSION = "coinfer", "1"
_BYTES = "application/octet-stream"
_Outputs = dict[str, tuple[str, list[int], Callable[[Result], NDArray[Any]]]]


def _classes(result: Result) -> NDArray[np.object_]:
    return np.array(result.labels, object)


def _candidates(result: Result) -> NDArray[np.object_]:
    """A JSON list for each image, as their numbers differ."""
    chunks = map(result.candidate_names, row_chunks(*result.probabilities.shape))
    return np.array([dumps(names).decode() for chunk in chunks for names in chunk], object)


def _findings(result: Result) -> NDArray[np.object_]:
    rows = result.fields()["findings"]
    return np.array([[row[name]["decision"] for name in result.labels] for row in rows], object)


OUTPUTS: _Outputs = {
    "label": ("BYTES", [-1], lambda o: np.array(o.label_names(), object)),
    "probability": ("FP32", [-1], lambda o: o.label_probabilities()),
    "probabilities": ("FP32", [-1, -1], lambda o: o.probabilities),
    # The columns of `probabilities`, in every reply, as they change when clients come and go.
    "classes": ("BYTES", [-1], _classes),
    "familiarity": ("FP32", [-1], lambda o: o.familiarity),
    "candidates": ("BYTES", [-1], _candidates),
    "decision": ("BYTES", [-1], lambda o: np.array(o.decision_names(), object)),
    # Where nothing is known, a person should look.
    "flagged": ("BOOL", [-1], lambda o: np.array(o.flagged() or [True] * len(o.familiarity))),
}

_OF_KINDS: dict[str, _Outputs] = {
    # For each column of `probabilities`: present, absent or unsure.
    MULTI_LABEL: {"findings": ("BYTES", [-1, -1], _findings)},
    ANOMALY: {"anomaly": ("FP32", [-1], lambda o: o.tensors["anomaly"])},
}


def outputs_of(kind: str) -> _Outputs:
    return OUTPUTS | _OF_KINDS.get(kind, {})


def wanted_outputs(inference: Inference, kind: str) -> list[Output]:
    for output in inference.outputs or ():
        if output.name not in outputs_of(kind):
            raise unknown_name("output", output.name, outputs_of(kind))
        if (
            output.parameters
            and output.parameters.classification
            and output.name != "probabilities"
        ):
            raise InvalidInput("ask for `classification` on the output `probabilities`")
    return inference.outputs or []


def reply(
    model: str, inference: Inference, outputs: list[Output], result: Result, snapshot: str
) -> Response:
    tensors: list[dict[str, Any]] = []
    blobs: list[bytes] = []
    usual = (name for name in outputs_of(result.kind) if name != "flagged" or result.flagged())
    for output in outputs or [Output(name=name) for name in usual]:
        datatype, shape, chunks = _tensor(output, result)
        tensor: dict[str, Any] = {"name": output.name, "datatype": datatype, "shape": shape}
        chosen = output.parameters.binary_data if output.parameters else None
        if inference.options.binary_data_output if chosen is None else chosen:
            blobs += (own := [_binary(datatype, chunk) for chunk in chunks])
            tensor["parameters"] = {"binary_data_size": sum(map(len, own))}
        else:
            tensor["data"] = (chunk.ravel().tolist() for chunk in chunks)
        tensors.append(tensor)
    facts = {"rule": result.rule, "asked": result.asked, "answered": result.answered}
    facts |= {"calibration": result.calibration, "snapshot": snapshot}
    # A parameter cannot be a list, so each is one as JSON.
    facts |= {name: dumps(names).decode() for name, names in result.missing.to_json().items()}
    content: dict[str, Any] = {"model_name": model, "model_version": VERSION, "parameters": facts}
    # KServe's client needs an id in the reply even if it sent none.
    content |= {"id": inference.id or "", "outputs": tensors}
    if not blobs:
        return json_response(content, result.probabilities.size)
    text = list(json_pieces(content))
    headers = {HEADER_LENGTH: str(sum(map(len, text)))}
    if result.probabilities.size <= CHUNK_VALUES:
        return Response(b"".join(text + blobs), 200, headers, _BYTES)
    headers["content-length"] = str(sum(map(len, text + blobs)))
    return StreamingResponse(text + blobs, 200, headers, _BYTES)


def _tensor(output: Output, result: Result) -> tuple[str, list[int], Iterator[NDArray[Any]]]:
    """Its datatype, its shape, and its values in chunks of rows."""
    if output.parameters and output.parameters.classification:
        images, classes = result.probabilities.shape
        count = min(output.parameters.classification, classes)
        chunks = (_ranked(result, rows, count) for rows in row_chunks(images, classes))
        return "BYTES", [images, count], chunks
    datatype, _, compute = outputs_of(result.kind)[output.name]
    values = compute(result)
    chunks = (values[rows] for rows in row_chunks(len(values), values[:1].size))
    return datatype, list(values.shape), chunks


def _ranked(result: Result, rows: slice, count: int) -> NDArray[np.object_]:
    """Triton's classification extension: [images, count] of `score:index:label`."""
    ranks = [
        [
            f"{row[i]:f}:{i}:{result.labels[i]}"
            for i in (-ranked).argsort(kind="stable")[:count].tolist()
        ]
        for row, ranked in zip(result.probabilities[rows], result.ranked(rows), strict=True)
    ]
    return np.array(ranks, object)


def _binary(datatype: str, values: NDArray[Any]) -> bytes:
    if datatype == "FP32":
        return values.astype("<f4").tobytes()
    if datatype == "BOOL":
        return values.tobytes()
    texts = [text.encode() for text in values.ravel()]
    return b"".join(len(text).to_bytes(4, "little") + text for text in texts)
