"""What a foreign classifier's output means, and the nodes that make probabilities of it."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, parser

from coinfer.core.arrays import Floats
from coinfer.errors import InvalidInput

Output = Literal["logits", "probabilities", "sigmoid"]

_KEEP_MEANING = {
    *("Identity", "Cast", "Dropout", "Clip", "QuantizeLinear", "DequantizeLinear"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather"),
}
_MEANINGS: dict[str, Output] = {
    **dict.fromkeys(("Softmax", "QLinearSoftmax"), "probabilities"),
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "QLinearSigmoid"), "sigmoid"),
}
_LINEAR = {"Gemm", "MatMul", "Conv", "Add", "QGemm", "QLinearMatMul", "QLinearConv", "QLinearAdd"}
_QUANTISED = (TensorProto.UINT8, TensorProto.INT8)
_ROUNDING = 0.05
"""How far eight bits can move the sum of a softmax."""


def _last_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Back from the output, up to the first node that computes something."""
    makers = {name: node for node in graph.node for name in node.output}
    name = graph.output[0].name
    while node := makers.pop(name, None):
        yield node
        name = node.input[0] if node.op_type in _KEEP_MEANING else ""


def dequantise(graph: onnx.GraphProto) -> None:
    """Make an output of eight-bit codes give the numbers that they stand for."""
    output = graph.output[0]
    if output.type.tensor_type.elem_type not in _QUANTISED:
        return
    for node in _last_nodes(graph):
        if node.op_type.startswith("Q"):
            place = {"QuantizeLinear": 1, "QLinearConv": 6}.get(node.op_type, len(node.input) - 2)
            inputs = [output.name, *node.input[place : place + 2]]
            graph.node.append(helper.make_node("DequantizeLinear", inputs, ["numbers"]))
            return output.CopyFrom(
                helper.make_tensor_value_info("numbers", TensorProto.FLOAT, None)
            )


def read_output(graph: onnx.GraphProto, scores: Floats, stated: Output | None) -> Output:
    """By the last operator, or else by `scores: [images, outputs]` of some varied images."""
    in_unit_range = scores.min() >= -_ROUNDING and scores.max() <= 1 + _ROUNDING
    if stated and stated != "logits" and not in_unit_range:
        raise InvalidInput(
            f"the model gives {scores.min():.3g} to {scores.max():.3g}, which is not from 0 to 1; "
            f"drop --output {stated}"
        )
    last = ["", *(node.op_type for node in _last_nodes(graph))][-1]
    if known := stated or _MEANINGS.get(last):
        return known
    sums = scores.sum(1)
    for whole in (1, 100):
        if scores.shape[1] > 1 and scores.min() >= 0 and abs(sums / whole - 1).max() <= _ROUNDING:
            return "probabilities"
    if in_unit_range and last not in _LINEAR and last != "LogSoftmax":
        raise InvalidInput(
            f"the model ends in {last}, whose values lie from 0 to 1 but do not sum to 1; "
            "say what they are with --output sigmoid or --output logits"
        )
    return "logits"


def add_tail(
    graph: onnx.GraphProto, output: Output, width: int, gives_evidence: bool = False
) -> None:
    """A single output is for the second of two classes.

    The confidence is exp(−entropy), as for the recipe `plain`. Sigmoids that together stay below 1
    lower it by as much.
    """
    squash = "Identity" if output != "logits" else "Softmax" if width > 1 else "Sigmoid"
    own = "own = Identity(given)"
    if width == 1:
        own = "rest = Sub(one, given) own = Concat<axis = 1>(rest, given)"
    tail = parser.parse_graph(f"""tail (float[] last) => (float[] confidence) {{
        wide = Cast<to = 1>(last)
        scores = Reshape(wide, rows)
        given = {squash}(scores)
        {own}
        positive = Max(own, tiny)
        total = ReduceSum(positive, axes)
        probabilities = Div(positive, total)
        logs = Log(probabilities)
        terms = Mul(probabilities, logs)
        negentropy = ReduceSum<keepdims = 0>(terms, axes)
        sureness = Exp(negentropy)
        mass = Squeeze(total, axes)
        claimed = {"Min(mass, one)" if output == "sigmoid" else "Identity(one)"}
        confidence = Mul(sureness, claimed)
        evidence = Log({"positive" if output == "sigmoid" else "probabilities"})
    }}""")
    tail.node[0].input[0] = graph.output.pop().name
    graph.node.extend(tail.node)
    numbers = {"one": np.array(1, "f4"), "tiny": np.array(1e-30, "f4")}
    for name, values in (numbers | {"axes": np.array([1]), "rows": np.array([-1, width])}).items():
        graph.initializer.append(numpy_helper.from_array(values, name))
    table = (None, max(width, 2))
    outputs = [("probabilities", table), ("confidence", (None,)), ("evidence", table)]
    for name, shape in outputs[: 2 + gives_evidence]:
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
