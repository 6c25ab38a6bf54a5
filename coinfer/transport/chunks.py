"""Messages that point to a query's pixels and do not copy them, as all clients get the same."""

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
    size, head = sum(map(len, chunks)), bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    head.append(size)
    return [bytes(head), *chunks]


def predict_request(inputs: ModelInput, model_id: str, origins: Origins = NO_ORIGINS) -> Chunks:
    number = PredictRequest.PIXELS_FIELD_NUMBER
    if inputs.dtype != np.uint8:
        number, inputs = PredictRequest.FEATURES_FIELD_NUMBER, inputs.astype("<f4", copy=False)
    data = field(Tensor.DATA_FIELD_NUMBER, [np.ascontiguousarray(inputs).data.cast("B")])
    tensor = [Tensor(shape=inputs.shape).SerializeToString(), *data]
    head = PredictRequest(model_id=model_id).SerializeToString()
    return [head, origins_field(origins), *field(number, tensor)]
