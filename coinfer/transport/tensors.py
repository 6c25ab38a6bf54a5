"""Named tensors on the wire."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coinfer.core.arrays import Tensors
from coinfer.errors import InvalidInput
from coinfer.v1.common_pb2 import Tensor

_TYPES: dict[float, np.dtype[Any]] = {1: np.dtype("u1"), 4: np.dtype("<f4")}
"""By the bytes of an element."""
_MAX_RANK = 4
_MOST_TENSORS = 16


def wire_form(array: NDArray[Any]) -> NDArray[Any]:
    """Bytes and booleans travel as bytes, and everything else as float32."""
    return array.astype(_TYPES[1 if array.itemsize == 1 else 4], copy=False)


def pack_tensor(array: NDArray[Any], name: str = "") -> Tensor:
    return Tensor(data=wire_form(array).tobytes(), shape=array.shape, name=name)


def pack_tensors(tensors: Tensors) -> Any:
    """For a message's constructor, which then makes each `Tensor` in place."""
    return [
        {"data": wire_form(array).tobytes(), "shape": array.shape, "name": name}
        for name, array in tensors.items()
    ]


def unpack_tensor(tensor: Tensor) -> NDArray[Any]:
    shape, data = tensor.shape[: _MAX_RANK + 1], tensor.data
    kind = _TYPES.get(len(data) / (math.prod(shape) or math.inf))
    if not 0 < len(shape) <= _MAX_RANK or kind is None:
        raise InvalidInput(f"a tensor of {len(data)} bytes is empty or does not fit shape {shape}")
    return np.ndarray(shape, kind, data)


def unpack_tensors(packed: Iterable[Tensor]) -> Tensors:
    """The arrays as they came. Whoever reads them says whether they make sense."""
    tensors: Tensors = {}
    for tensor in packed:
        if (name := tensor.name) in tensors or len(tensors) == _MOST_TENSORS:
            raise InvalidInput(f"send at most {_MOST_TENSORS} tensors, each with its own name")
        tensors[name] = unpack_tensor(tensor)
    return tensors
