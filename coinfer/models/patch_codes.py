"""The end of a patch encoder's graph: from tokens or a feature map to a few bytes a patch."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from coinfer.core.arrays import Floats, Pixels
from coinfer.errors import InvalidInput
from coinfer.models.encoder_folder import MAX_TILE_BYTES
from coinfer.models.graphs import open_graph
from coinfer.strategies.patches.bank import SPREAD, ZERO

_MOST_DEPTH, _LEAST_DEPTH = 384, 16
_DECIMALS = 3
_MOST_OTHER_TOKENS = 8
"""A class token and registers, which come before those of the patches."""


def add_codes(name: str, model: onnx.ModelProto, tile: Pixels) -> int:
    """Make the graph give uint8 [tiles, grid² × depth]. Returns the grid."""
    (output,) = open_graph(model.SerializeToString()).run(None, {"pixels": tile[None]})
    grid, channels = _layout(name, output.shape, len(tile))
    depth = min(channels, _MOST_DEPTH, MAX_TILE_BYTES // grid**2)
    arrays = {
        "map_shape": np.array([0, channels, -1]),
        "first": np.array([-(grid**2)]),
        "last": np.array([2**31]),
        "token_axis": np.array([1]),
        "projection": _projection(channels, depth),
        "step": np.array(1 / (SPREAD * math.sqrt(depth)), np.float32),
        "zero": np.array(ZERO, np.uint8),
    }
    graph, node = model.graph, helper.make_node
    nodes = [node("Cast", [graph.output[0].name], ["output"], to=TensorProto.FLOAT)]
    if output.ndim == 3:
        nodes += [node("Slice", ["output", "first", "last", "token_axis"], ["tokens"])]
    else:
        nodes += [
            node("Reshape", ["output", "map_shape"], ["places"]),
            node("Transpose", ["places"], ["tokens"], perm=[0, 2, 1]),
        ]
    nodes += [
        node("MatMul", ["tokens", "projection"], ["projected"]),
        node("LpNormalization", ["projected"], ["directions"], axis=-1),
        node("Flatten", ["directions"], ["flat"]),
        node("QuantizeLinear", ["flat", "step", "zero"], ["codes"]),
    ]
    used = arrays.keys() & {value for each in nodes for value in each.input}
    graph.initializer.extend(numpy_helper.from_array(arrays[key], key) for key in sorted(used))
    graph.node.extend(nodes)
    graph.output[0].CopyFrom(helper.make_tensor_value_info("codes", TensorProto.UINT8, None))
    return grid


def _layout(name: str, shape: tuple[int, ...], size: int) -> tuple[int, int]:
    """The grid and the channels of an output of this shape, for a tile of this size."""
    grid, channels = 0, 0
    if len(shape) == 3 and shape[1] - math.isqrt(shape[1]) ** 2 <= _MOST_OTHER_TOKENS:
        grid, channels = math.isqrt(shape[1]), shape[2]
    elif len(shape) == 4 and shape[2] == shape[3]:
        grid, channels = shape[2], shape[1]
    if grid < 2 or size % grid or grid**2 * _LEAST_DEPTH > MAX_TILE_BYTES:
        raise InvalidInput(
            f"{name} gives the shape {shape[1:]} for a tile of {size} pixels, which is no grid of "
            "patches; give a vision transformer, or an ONNX file with tokens or a feature map"
        )
    return grid, channels


def _projection(channels: int, depth: int) -> Floats:
    """[channels, depth]; a random rotation, after which no channel is too large for a byte.

    It is rounded, so that machines which round differently mostly agree.
    """
    rotation: Floats = np.linalg.qr(np.random.default_rng(0).normal(size=(channels, depth)))[0]
    return rotation.round(_DECIMALS).astype(np.float32)
