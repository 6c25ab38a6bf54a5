"""Linear models with random weights, for measurements in which accuracy does not matter."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

from coinfer.models.encoder_making import encoder_from_onnx
from coinfer.models.manifest import Manifest, seal
from coinfer.models.wrapping import Scaling

_CLASSES = 6
_GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
linear (uint8[n, {size}, {size}, 3] pixels)
=> (float[n, k] probabilities, float[n] confidence, float[n, k] evidence) {{
    floats = Cast<to = 1>(pixels)
    flat = Flatten(floats)
    logits = MatMul(flat, weights)
    evidence = LogSoftmax(logits)
    probabilities = Softmax(logits)
    confidence = ReduceMax<axes = [1], keepdims = 0>(probabilities)
}}
"""


def random_model(folder: Path, random: np.random.Generator, size: int) -> Path:
    graph = parser.parse_model(_GRAPH.format(size=size))
    weights = random.normal(0, 0.0064 / size, (size * size * 3, _CLASSES)).astype(np.float32)
    graph.graph.initializer.append(numpy_helper.from_array(weights - weights.mean(0), "weights"))
    folder.mkdir(parents=True)
    onnx.save(graph, folder / "model.onnx")
    labels = tuple(f"class {number}" for number in range(_CLASSES))
    counts = tuple(random.integers(10, 100, _CLASSES).tolist())
    seal(folder, Manifest(labels=labels, counts=counts, input_size=size, recipe="random"))
    return folder


def random_encoder(folder: Path, width: int, side: int = 8) -> Path:
    """An encoder folder of one random layer."""
    weights = np.random.default_rng(0).normal(size=(3 * side**2, width)).astype(np.float32)
    model = parser.parse_model(f"""<ir_version: 9, opset_import: ["": 17]>
    random (float[n, 3, {side}, {side}] images) => (float[n, {width}] features) {{
        flat = Flatten(images)
        sums = MatMul(flat, weights)
        features = Sin(sums)
    }}""")
    model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    with tempfile.NamedTemporaryFile(suffix=".onnx") as graph:
        onnx.save(model, graph.name)
        return encoder_from_onnx(Path(graph.name), folder, "random", Scaling(), int8=False).path
