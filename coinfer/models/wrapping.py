"""Making a model folder from an ONNX classifier that was trained elsewhere.

The classifier's graph gets a head that scales and normalises pixels, and a tail that gives
probabilities and a confidence, so it is served like any other model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper, version_converter

from coinfer.core.answers import fault
from coinfer.core.spec import MAX_INPUT_SIZE
from coinfer.core.storage import publish_folder
from coinfer.errors import BadFormat, InvalidInput
from coinfer.models.manifest import Manifest, seal
from coinfer.models.runtime import Model, open_session

_LEAST_OPSET = 13
_PREFIX = "own/"


@dataclass(frozen=True)
class Scaling:
    """The classifier's input is (pixel / 255 − mean) / deviation, for each of R, G and B."""

    mean: Sequence[float] = (0.0,)
    deviation: Sequence[float] = (1.0,)


@dataclass(frozen=True)
class Layout:
    size: int
    channels: int
    channels_first: bool


def wrap(
    classifier: Path,
    folder: Path,
    labels: Sequence[str],
    counts: Sequence[int],
    scaling: Scaling,
    input_size: int | None = None,
) -> Manifest:
    """The classifier takes one batch of images, and gives logits or probabilities first."""
    if folder.exists():
        raise InvalidInput(f"{folder} exists already; choose another folder, or remove it")
    model = load_onnx(classifier)
    layout = input_layout(model.graph.input[0], input_size)
    add_pixel_input(model.graph, layout, scaling)
    probe = np.random.default_rng(0).integers(0, 256, (3, layout.size, layout.size, 3), np.uint8)
    with publish_folder(folder) as staged:
        graph = staged / "model.onnx"
        onnx.save(model, graph)
        try:
            scores = open_session(graph).run(None, {"pixels": probe})[0]
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise InvalidInput(
                f"{classifier} does not run on 3 images of {layout.size} pixels "
                f"({str(error)[:200]}); export it with a dynamic batch axis"
            ) from error
        if np.shape(scores) != (len(probe), len(labels)):
            raise InvalidInput(
                f"{classifier} gives the shape {np.shape(scores)} for 3 images, and there are "
                f"{len(labels)} labels; give one label for each output, in order"
            )
        are_probabilities = scores.min() >= 0 and np.allclose(scores.sum(1), 1, atol=1e-3)
        _add_tail(model.graph, len(labels), are_probabilities)
        onnx.save(model, graph)
        manifest = Manifest(
            labels=tuple(labels), counts=tuple(counts), input_size=layout.size, recipe="wrapped"
        )
        manifest = seal(staged, manifest)
        if reason := fault(Model(staged).answer(probe), len(probe), len(labels)):
            raise InvalidInput(f"{classifier} gives invalid {reason}; check --mean and --std")
    return manifest


def load_onnx(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
        opset = next(o.version for o in model.opset_import if o.domain in ("", "ai.onnx"))
        if opset < _LEAST_OPSET:
            model = version_converter.convert_version(model, _LEAST_OPSET)
    except FileNotFoundError as error:
        raise InvalidInput(f"there is no file {path}; check the path") from error
    except Exception as error:  # Protobuf's and ONNX's errors share no base class.
        raise BadFormat(f"{path} is not a readable ONNX model; export it again") from error
    # Old exporters list the weights among the inputs.
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1 or not model.graph.output:
        raise InvalidInput(f"{path} has {len(inputs)} inputs; a classifier takes the images alone")
    del model.graph.input[:], model.graph.output[1:], model.graph.value_info[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)
    return compose.add_prefix(model, _PREFIX)


def input_layout(images: onnx.ValueInfoProto, input_size: int | None) -> Layout:
    shape = [dimension.dim_value for dimension in images.type.tensor_type.shape.dim]
    if len(shape) != 4 or (not {shape[1], shape[3]} & {1, 3} and any(shape[1:])):
        raise InvalidInput(
            f"the model's input has the shape {shape}; it must be [images, channels, size, size] "
            "or [images, size, size, channels], with 1 or 3 channels"
        )
    channels_first = shape[3] not in (1, 3)
    channels, height, width = shape[1:] if channels_first else (shape[3], *shape[1:3])
    size = height or input_size
    if not size:
        raise InvalidInput("the model takes images of any size; choose one with --input-size")
    if height != width or size > MAX_INPUT_SIZE or input_size not in (None, size):
        raise InvalidInput(
            f"the model takes {height}×{width} pixels; it must take a square of up to "
            f"{MAX_INPUT_SIZE}, and --input-size must agree"
        )
    return Layout(size, channels or 3, channels_first)


def _constant(graph: onnx.GraphProto, name: str, values: object, dtype: str = "float32") -> str:
    graph.initializer.append(numpy_helper.from_array(np.array(values, dtype), name))
    return name


def add_pixel_input(graph: onnx.GraphProto, layout: Layout, scaling: Scaling) -> None:
    (own,) = graph.input
    kind = own.type.tensor_type.elem_type
    mean, deviation = np.array(scaling.mean), np.array(scaling.deviation)
    if not {len(mean), len(deviation)} <= {1, layout.channels} or not (deviation > 0).all():
        raise InvalidInput(f"--mean and a positive --std take 1 or {layout.channels} numbers each")
    # A model that takes bytes has its normalisation inside.
    offset, divisor = (0, 1) if kind == TensorProto.UINT8 else (255 * mean, 255 * deviation)
    mix = np.eye(3) if layout.channels == 3 else [[0.299], [0.587], [0.114]]
    order = [0, 3, 1, 2] if layout.channels_first else [0, 1, 2, 3]
    if layout.channels_first:
        offset, divisor = np.reshape(offset, (-1, 1, 1)), np.reshape(divisor, (-1, 1, 1))
    nodes = [
        helper.make_node("Cast", ["pixels"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["floats", _constant(graph, "mix", mix)], ["channels"]),
        # Arithmetic along a last axis of 3 would be ten times as slow.
        helper.make_node("Transpose", ["channels"], ["ordered"], perm=order),
        helper.make_node("Sub", ["ordered", _constant(graph, "offset", offset)], ["centred"]),
        helper.make_node("Div", ["centred", _constant(graph, "divisor", divisor)], ["scaled"]),
        helper.make_node("Cast", ["scaled"], [own.name], to=kind),
        *graph.node,
    ]
    graph.ClearField("node")
    graph.node.extend(nodes)
    shape = ("images", layout.size, layout.size, 3)
    own.CopyFrom(helper.make_tensor_value_info("pixels", TensorProto.UINT8, shape))
    graph.output[0].type.tensor_type.ClearField("shape")


def _add_tail(graph: onnx.GraphProto, classes: int, are_probabilities: bool) -> None:
    """The confidence is exp(−entropy), as for the recipe `plain`."""
    scores = graph.output.pop().name
    graph.node.extend(
        [
            helper.make_node("Cast", [scores], ["scores"], to=TensorProto.FLOAT),
            helper.make_node(
                "Identity" if are_probabilities else "Softmax", ["scores"], ["probabilities"]
            ),
            helper.make_node(
                "Max", ["probabilities", _constant(graph, "tiny", 1e-30)], ["positive"]
            ),
            helper.make_node("Log", ["positive"], ["logs"]),
            helper.make_node("Mul", ["probabilities", "logs"], ["terms"]),
            helper.make_node(
                "ReduceSum", ["terms", _constant(graph, "axes", [1], "int64")], ["sum"], keepdims=0
            ),
            helper.make_node("Exp", ["sum"], ["confidence"]),
        ]
    )
    for name, shape in [("probabilities", (None, classes)), ("confidence", (None,))]:
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
