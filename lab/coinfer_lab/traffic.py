"""Bytes on the wire: gRPC messages with their length prefix, without HTTP/2, TCP or TLS framing."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from coinfer.core.spec import ModelSpec
from coinfer.models.manifest import Manifest
from coinfer.v1.aggregator_pb2 import WorkRequest
from coinfer.v1.client_pb2 import PredictRequest
from coinfer.v1.common_pb2 import Tensor

if TYPE_CHECKING:
    from torch import nn

_GRPC_PREFIX = 5


def _tensor(item_size: int, *shape: int, name: str = "") -> Tensor:
    return Tensor(data=bytes(item_size * math.prod(shape)), shape=shape, name=name)


def _exchange(given: Tensor, outputs: list[Tensor]) -> int:
    request = PredictRequest(inputs=[given], model_id="0" * 16)
    return request.ByteSize() + WorkRequest(outputs=outputs).ByteSize() + 2 * _GRPC_PREFIX


def _answer(images: int, labels: int, evidence: bool) -> list[Tensor]:
    names = ("probabilities", "evidence") if evidence else ("probabilities",)
    scores = [_tensor(4, images, labels, name=name) for name in names]
    return [*scores, _tensor(4, images, name="confidence")]


def query_bytes(models: Sequence[Manifest], evidence: bool = False, images: int = 1) -> int:
    """Both ways between the aggregator and every client, for one query of so many images."""
    size = max(model.input_size for model in models)
    pixels = _tensor(1, images, size, size, 3, name="pixels")
    return sum(_exchange(pixels, _answer(images, len(m.labels), evidence)) for m in models)


def feature_bytes(models: Sequence[ModelSpec], width: int) -> int:
    """Likewise for one image, to clients that take features."""

    def outputs(model: ModelSpec) -> list[Tensor]:
        if model.score == "partial":
            return [_tensor(4, 1, len(model.labels), name="scores")]
        return _answer(1, len(model.labels), evidence=True)

    return sum(_exchange(_tensor(4, 1, width, name="features"), outputs(m)) for m in models)


def fedavg_bytes(network: "nn.Module", clients: int, rounds: int) -> int:
    """Every round sends the weights to each client and back, as one flat tensor."""
    size = sum(value.nbytes for value in network.state_dict().values())
    return 2 * clients * rounds * (_tensor(1, size).ByteSize() + _GRPC_PREFIX)


def break_even(training_bytes: int, bytes_per_query: int) -> int:
    """The number of queries at which collaborative inference has sent as much as FedAvg."""
    return math.ceil(training_bytes / bytes_per_query)
