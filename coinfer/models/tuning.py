"""Making an encoder's ONNX graph faster: constant shapes, fused attention and eight bits.

A step may change the model that it is given. It returns the result, or None if it found no work.
"""

import contextlib
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import GraphOptimizationLevel

from coinfer.core.arrays import Floats, Pixels
from coinfer.models.graphs import open_graph

_CONTRIB = "com.microsoft"
_UNOPTIMISED = GraphOptimizationLevel.ORT_DISABLE_ALL
_LEAST_SIDE = 16
_FLOAT_SHARE = 1 / 12
"""The first products stay in floats: in DINOv2 they cause two thirds of the error of eight bits."""


class _Index:
    """A graph's nodes by the values that join them."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self._makers = {value: node for node in graph.node for value in node.output}
        self._users: dict[str, list[onnx.NodeProto]] = {}
        for node in graph.node:
            for value in node.input:
                self._users.setdefault(value, []).append(node)

    def before(self, value: str, *kinds: str) -> onnx.NodeProto:
        """The node that ends a chain of `kinds` upward from a value, by first inputs."""
        for kind in kinds:
            node = self._makers[value]
            if node.op_type not in kind.split("|"):
                raise LookupError(kind)
            value = node.input[0]
        return node

    def after(self, value: str, *kinds: str) -> onnx.NodeProto:
        """Likewise downward, through values that nothing else uses."""
        for kind in kinds:
            users = self.users(value)
            if [node.op_type for node in users] != [kind]:
                raise LookupError(kind)
            value = users[0].output[0]
        return users[0]

    def array(self, name: str) -> Any:
        return numpy_helper.to_array(self.constants[name])

    def scale(self, name: str, factor: Floats) -> None:
        self.constants[name].CopyFrom(numpy_helper.from_array(self.array(name) * factor, name))

    def users(self, value: str) -> list[onnx.NodeProto]:
        return self._users.get(value, [])


def _probe(
    model: onnx.ModelProto, batches: Iterable[Pixels], values: Iterable[str]
) -> dict[str, list[Any]]:
    """What inner values hold for each batch of images."""
    names, known = list(values), len(model.graph.output)
    outputs = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in outputs)
    try:
        session = open_graph(model.SerializeToString(), graph_optimization_level=_UNOPTIMISED)
    finally:
        del model.graph.output[known:]
    runs = [session.run(names, {"pixels": batch}) for batch in batches]
    return {name: [run[place] for run in runs] for place, name in enumerate(names)}


def _replace_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """Set the graph's nodes, less those and the constants that no output needs."""
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:], graph.value_info[:]
    graph.node.extend(reversed(kept))
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]


def _use_contrib(model: onnx.ModelProto) -> None:
    if all(opset.domain != _CONTRIB for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_CONTRIB, 1))


def fold_constants(model: onnx.ModelProto, pixels: Pixels) -> onnx.ModelProto:
    """Compute once what no image changes, such as a resized position embedding."""
    shapes = {node.output[0] for node in model.graph.node if node.op_type == "Shape"}
    sides = [
        n.output[0] for n in model.graph.node if n.op_type == "Gather" and n.input[0] in shapes
    ]
    seen = _probe(model, [pixels[:1], pixels], sides)
    fixed = {name: one for name, (one, more) in seen.items() if np.array_equal(one, more)}
    model.graph.initializer.extend(map(numpy_helper.from_array, fixed.values(), fixed))
    _replace_nodes(model.graph, (n for n in model.graph.node if n.output[0] not in fixed))
    with tempfile.TemporaryDirectory() as scratch:
        folded = f"{scratch}/folded.onnx"
        open_graph(
            model.SerializeToString(),
            # Higher levels write operators for one processor. They run when the graph is opened.
            graph_optimization_level=GraphOptimizationLevel.ORT_ENABLE_BASIC,
            optimized_model_filepath=folded,
            # With a fixed batch, this fusion would hide the products from the later steps.
            disabled_optimizers=["MatMulAddFusion"],
        )
        return onnx.load(folded)


def fuse_attention(model: onnx.ModelProto, pixels: Pixels) -> onnx.ModelProto | None:
    """Replace each softmax(scale · q kᵀ) v, with its splitting into heads, by one operator."""
    index = _Index(model.graph)
    softmaxes = [node for node in model.graph.node if node.op_type == "Softmax"]
    weights = _probe(model, [pixels[:1]], (node.output[0] for node in softmaxes))
    fused = {}
    for softmax in softmaxes:
        try:
            scaling = index.before(softmax.input[0], "Mul|Div")
            scale = index.array(scaling.input[1]).item() ** (1 if scaling.op_type == "Mul" else -1)
            scores = index.before(scaling.input[0], "MatMul")
            mixing = index.after(softmax.output[0], "MatMul")
            split = [*scores.input, mixing.input[1]]
            inputs = [index.before(value, "Transpose", "Reshape").input[0] for value in split]
            output = index.after(mixing.output[0], "Transpose", "Reshape").output[0]
        except (LookupError, ValueError):
            continue
        heads = weights[softmax.output[0]][0].shape[1]
        fused[output] = helper.make_node(
            "MultiHeadAttention", inputs, [output], domain=_CONTRIB, num_heads=heads, scale=scale
        )
    if not fused:
        return None
    _replace_nodes(model.graph, (fused.get(node.output[0], node) for node in model.graph.node))
    _use_contrib(model)
    return model


def fold_scales(model: onnx.ModelProto, pixels: Pixels) -> onnx.ModelProto | None:
    """Move a factor for each channel, such as LayerScale, into the linear layer before it."""
    index, found = _Index(model.graph), False
    for product in (node for node in model.graph.node if node.op_type == "MatMul"):
        with contextlib.suppress(LookupError, ValueError):
            addition = index.after(product.output[0], "Add")
            scaling = index.after(addition.output[0], "Mul")
            (bias,) = set(addition.input) - set(product.output)
            (factor,) = map(index.array, set(scaling.input) - set(addition.output))
            names = product.input[1], bias
            if all(index.array(n).shape[-1:] == factor.shape for n in names):
                for name in names:
                    index.scale(name, factor)
                scaling.op_type, scaling.input[:], found = "Identity", addition.output, True
    _replace_nodes(model.graph, model.graph.node)
    return model if found else None


def quantise(model: onnx.ModelProto, pixels: Pixels) -> onnx.ModelProto | None:
    """Make the products with weights eight-bit. A CNN has none."""
    index = _Index(model.graph)
    products = [
        node
        for node in model.graph.node
        if node.op_type == "MatMul"
        and node.input[1] in index.constants
        and index.constants[node.input[1]].data_type == onnx.TensorProto.FLOAT
        and len(shape := index.constants[node.input[1]].dims) == 2
        and min(shape) >= _LEAST_SIDE
    ]
    products = products[round(_FLOAT_SHARE * len(products)) :]
    if not products:
        return None
    _smooth(model, products, pixels)
    for node in products:
        weights = index.array(node.input[1])
        step = _range_of(weights).clip(1e-12) / 127
        arrays = {"weights": np.round(weights / step).astype(np.int8), "step": step}
        names = [f"{node.output[0]}/{name}" for name in arrays]
        model.graph.initializer.extend(map(numpy_helper.from_array, arrays.values(), names))
        node.op_type, node.domain, node.input[1:] = "DynamicQuantizeMatMul", _CONTRIB, names
        with contextlib.suppress(LookupError, ValueError):
            addition = index.after(node.output[0], "Add")
            (bias,) = set(addition.input) - set(node.output)
            if index.array(bias).shape == step.shape:
                node.input.extend(["", bias])
                addition.op_type, addition.input[:] = "Identity", node.output
    _replace_nodes(model.graph, model.graph.node)
    _use_contrib(model)
    return model


def _range_of(weights: Floats) -> Floats:
    """[inputs, outputs] to [outputs]: the largest size that any part of a pair of rows adds up to.

    A processor without VNNI adds neighbouring products in 16 bits. Within this range that never
    overflows, so all processors give the same features, each by its fastest instructions.
    """
    first, second = weights[0::2], np.pad(weights, [(0, len(weights) % 2), (0, 0)])[1::2]
    largest: Floats = np.abs([first, second, first + second]).max((0, 1))
    return largest


def _smooth(model: onnx.ModelProto, products: list[onnx.NodeProto], pixels: Pixels) -> None:
    """Move half of each channel's range from a layer norm into the weights after it (SmoothQuant).

    The function stays the same, and a few large channels no longer take all 256 steps.
    """
    index = _Index(model.graph)
    norms = [
        node
        for node in model.graph.node
        if node.op_type == "LayerNormalization"
        and index.users(node.output[0])
        and all(user in products for user in index.users(node.output[0]))
    ]
    values = _probe(model, pixels[:, None], (node.output[0] for node in norms))
    for norm in norms:
        weights = [user.input[1] for user in index.users(norm.output[0])]
        if any(len(index.users(name)) > 1 for name in [*norm.input[1:], *weights]):
            continue
        weight_range = np.abs(np.hstack([index.array(name) for name in weights])).max(1)
        value_range = np.abs(values[norm.output[0]]).reshape(-1, len(weight_range)).max(0)
        factor = np.sqrt(value_range.clip(1e-3) / weight_range.clip(1e-6))
        for name in norm.input[1:]:
            index.scale(name, 1 / factor)
        for name in weights:
            index.scale(name, factor[:, None])


def sample_images(count: int, size: int) -> Pixels:
    """Overlapping discs of all sizes and colours, whose statistics are those of photographs."""
    random = np.random.default_rng(0)
    rows, columns = np.mgrid[:size, :size] / size
    images = np.zeros((count, size, size, 3))
    for image in images:
        tint, contrast = random.uniform(40, 215, 3), random.uniform(10, 70)
        image[:] = tint
        radii = 0.02 / random.uniform(0.001, 1, random.integers(5, 200)) ** 0.5
        for radius in np.sort(radii)[::-1]:
            row, column = random.random(2)
            inside = (rows - row) ** 2 + (columns - column) ** 2 < radius**2
            image[inside] = tint + contrast * (random.normal() + 0.5 * random.normal(size=3))
    return (images + random.normal(0, 3, images.shape)).clip(0, 255).astype(np.uint8)
