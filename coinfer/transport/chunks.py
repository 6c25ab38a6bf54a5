"""Messages that point to a query's pixels and do not copy them, as all clients get the same."""

from functools import lru_cache

import numpy as np

from coinfer.core.arrays import ModelInput
from coinfer.core.origins import NO_ORIGINS, Origins
from coinfer.transport.origins import origins_field
from coinfer.v1.client_pb2 import PredictRequest
from coinfer.v1.common_pb2 import Tensor

Chunks = list[bytes | memoryview]
"""A serialised message, in pieces that are joined as it is sent."""


def field(number: int, chunks: Chunks) -> Chunks:
    """`chunks` as the field of a message, in protobuf's encoding. `number` must be under 16."""
    return [_field_head(number, sum(map(len, chunks))), *chunks]


def predict_request(inputs: ModelInput, model_id: str, origins: Origins = NO_ORIGINS) -> Chunks:
    number = PredictRequest.PIXELS_FIELD_NUMBER
    if inputs.dtype != np.uint8:
        number, inputs = PredictRequest.FEATURES_FIELD_NUMBER, inputs.astype("<f4", copy=False)
    data = np.ascontiguousarray(inputs).data.cast("B")
    return [origins_field(origins), _head(model_id, number, inputs.shape, len(data)), data]


@lru_cache(maxsize=4096)
def _head(model_id: str, number: int, shape: tuple[int, ...], size: int) -> bytes:
    """All that comes before `size` bytes of a tensor."""
    tensor = Tensor(shape=shape).SerializeToString() + _field_head(Tensor.DATA_FIELD_NUMBER, size)
    model = PredictRequest(model_id=model_id).SerializeToString()
    return model + _field_head(number, len(tensor) + size) + tensor


def _field_head(number: int, size: int) -> bytes:
    head = bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    head.append(size)
    return bytes(head)
