"""A question to one client on the wire. All clients get the same pixels, so none is copied."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from coinfer.core.arrays import Tensors
from coinfer.core.origins import UNKNOWN, Origin, Origins
from coinfer.transport.tensors import unpack_tensor, unpack_tensors, wire_form
from coinfer.v1 import common_pb2 as pb
from coinfer.v1.client_pb2 import PredictRequest

Chunks = list[bytes | memoryview]
"""A serialised message, in pieces that are joined as it is sent."""
_LONGEST_USER = 256


def field(number: int, chunks: Chunks) -> Chunks:
    """`chunks` as the field of a message, in protobuf's encoding. `number` must be under 16."""
    return [_field_head(number, sum(map(len, chunks))), *chunks]


def predict_request(inputs: Tensors, model_id: str, origins: Origins) -> Chunks:
    chunks: Chunks = [_origins_field(origins)]
    for name, array in inputs.items():
        data = np.ascontiguousarray(wire_form(array)).data.cast("B")
        chunks += [_head(model_id, name, array.shape, len(data)), data]
    return chunks


def inputs_of(request: PredictRequest) -> Tensors:
    inputs = unpack_tensors(request.inputs)
    if request.HasField("pixels"):
        inputs["pixels"] = unpack_tensor(request.pixels)
    return inputs


def unpack_origins(packed: Sequence[pb.Origin], images: int) -> Origins:
    """Origins that add up to `images`, whatever the caller claims."""
    runs = [Origin(o.user[:_LONGEST_USER] or UNKNOWN, o.images, o.request_ids[:]) for o in packed]
    if len(runs) > images or sum(run.images for run in runs) != images:
        return Origins.of(UNKNOWN, images)
    return Origins(runs)


@lru_cache(maxsize=16)
def _origins_field(origins: Origins) -> bytes:
    packed = [pb.Origin(**origin._asdict()) for origin in origins.by_user()]
    return PredictRequest(origins=packed).SerializeToString()


@lru_cache(maxsize=4096)
def _head(model_id: str, name: str, shape: tuple[int, ...], size: int) -> bytes:
    """All that comes before `size` bytes of a tensor."""
    tensor = pb.Tensor(shape=shape, name=name).SerializeToString()
    tensor += _field_head(pb.Tensor.DATA_FIELD_NUMBER, size)
    model = PredictRequest(model_id=model_id).SerializeToString()
    return model + _field_head(PredictRequest.INPUTS_FIELD_NUMBER, len(tensor) + size) + tensor


def _field_head(number: int, size: int) -> bytes:
    head = bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    head.append(size)
    return bytes(head)
