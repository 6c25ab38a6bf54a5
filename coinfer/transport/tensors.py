"""Arrays and answers on the wire."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, ModelInput, Pixels
from coinfer.errors import InvalidInput
from coinfer.v1.client_pb2 import PredictRequest, PredictResponse
from coinfer.v1.common_pb2 import Tensor

_FLOAT = np.dtype("<f4")
_BYTE = np.dtype("u1")
_MAX_RANK = 4
_LARGEST_FEATURE = 1e3
"""Far above what whitening makes of a feature, and far below what could overflow an answer."""


def pack(array: NDArray[Any]) -> Tensor:
    """Bytes stay bytes, and everything else travels as float32."""
    values = array if array.dtype == _BYTE else array.astype(_FLOAT, copy=False)
    return Tensor(data=values.tobytes(), shape=array.shape)


def _unpack(tensor: Tensor, dtype: np.dtype[Any]) -> NDArray[Any]:
    shape, data = tensor.shape[: _MAX_RANK + 1], tensor.data
    if len(shape) > _MAX_RANK or not data or math.prod(shape) * dtype.itemsize != len(data):
        raise InvalidInput(f"a tensor of {len(data)} bytes is empty or does not fit shape {shape}")
    return np.frombuffer(data, dtype).reshape(shape)


def unpack_floats(tensor: Tensor) -> Floats:
    return _unpack(tensor, _FLOAT)


def unpack_bytes(tensor: Tensor) -> NDArray[np.uint8]:
    return _unpack(tensor, _BYTE)


def unpack_pixels(tensor: Tensor) -> Pixels:
    pixels = _unpack(tensor, _BYTE)
    if pixels.ndim != 4 or pixels.shape[3] != 3:
        raise InvalidInput(f"pixels have the shape {pixels.shape}; send [images, height, width, 3]")
    return pixels


def unpack_features(tensor: Tensor, width: int) -> Floats:
    features = unpack_floats(tensor)
    if features.shape[1:] != (width,) or not np.abs(features).max() <= _LARGEST_FEATURE:
        raise InvalidInput(f"features must be [images, {width}], and from the model's encoder")
    return features


def unpack_input(request: PredictRequest, width: int) -> ModelInput:
    """`width` is that of the model's encoder, or 0 if it has none."""
    if not request.HasField("features"):
        return unpack_pixels(request.pixels)
    if not width:
        raise InvalidInput("this model takes no features; send pixels")
    return unpack_features(request.features, width)


def pack_answer(answer: Answer, model_id: str = "") -> PredictResponse:
    return PredictResponse(
        probabilities=pack(answer.probabilities),
        confidence=pack(answer.confidence),
        evidence=None if answer.evidence is None else pack(answer.evidence),
        exits=None if answer.exits is None else pack(answer.exits.astype(_BYTE)),
        scores=None if answer.scores is None else pack(answer.scores),
        model_id=model_id,
    )


def unpack_answer(response: PredictResponse) -> Answer:
    """The arrays as they came. `coinfer.core.answers.fault` says whether they make sense."""
    return Answer(
        unpack_floats(response.probabilities),
        unpack_floats(response.confidence),
        unpack_floats(response.evidence) if response.HasField("evidence") else None,
        _unpack(response.exits, _BYTE) if response.HasField("exits") else None,
        unpack_floats(response.scores) if response.HasField("scores") else None,
    )
