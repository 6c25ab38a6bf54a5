"""Bytes on the wire: gRPC messages with their length prefix, without HTTP/2, TCP or TLS framing."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from coinfer.core.spec import ModelSpec
from coinfer.models.manifest import Manifest
from coinfer.v1.client_pb2 import PredictRequest, PredictResponse
from coinfer.v1.common_pb2 import Tensor

if TYPE_CHECKING:
    from torch import nn

_GRPC_PREFIX = 5


def _tensor(item_size: int, *shape: int) -> Tensor:
    return Tensor(data=bytes(item_size * math.prod(shape)), shape=shape)


def query_bytes(models: Sequence[Manifest], evidence: bool = False, images: int = 1) -> int:
    """Both ways between the aggregator and every client, for one query of so many images."""
    size = max(model.input_size for model in models)
    total = 0
    for model in models:
        scores = _tensor(4, images, len(model.labels))
        request = PredictRequest(pixels=_tensor(1, images, size, size, 3), model_id=model.model_id)
        response = PredictResponse(
            probabilities=scores,
            confidence=_tensor(4, images),
            evidence=scores if evidence else None,
            model_id=model.model_id,
        )
        total += request.ByteSize() + response.ByteSize() + 2 * _GRPC_PREFIX
    return total


def feature_bytes(models: Sequence[ModelSpec], width: int) -> int:
    """Likewise for one image, to clients that take features."""
    model_id = "0" * 16
    request, total = PredictRequest(features=_tensor(4, 1, width), model_id=model_id), 0
    for model in models:
        # Its scores or its evidence, which take the same room.
        scores = _tensor(4, 1, len(model.labels))
        response = PredictResponse(
            probabilities=scores, confidence=_tensor(4, 1), evidence=scores, model_id=model_id
        )
        total += request.ByteSize() + response.ByteSize() + 2 * _GRPC_PREFIX
    return total


def fedavg_bytes(network: "nn.Module", clients: int, rounds: int) -> int:
    """Every round sends the weights to each client and back, as one flat tensor."""
    size = sum(value.nbytes for value in network.state_dict().values())
    return 2 * clients * rounds * (_tensor(1, size).ByteSize() + _GRPC_PREFIX)


def break_even(training_bytes: int, bytes_per_query: int) -> int:
    """The number of queries at which collaborative inference has sent as much as FedAvg."""
    return math.ceil(training_bytes / bytes_per_query)
