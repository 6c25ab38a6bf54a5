"""Making a model folder from an ONNX classifier that was trained elsewhere.

The classifier's graph gets a head that scales and normalises pixels, and a tail that gives
probabilities and a confidence, so it is served like any other model.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from coinfer.core.answers import fault
from coinfer.core.arrays import Floats, Pixels
from coinfer.core.spec import MAX_INPUT_SIZE, Scale
from coinfer.core.storage import publish_folder
from coinfer.errors import InvalidInput
from coinfer.models.graphs import open_graph
from coinfer.models.manifest import Manifest, seal
from coinfer.models.onnx_files import read_onnx
from coinfer.models.outputs import Output, add_tail, dequantise, read_output
from coinfer.models.runtime import Model

UNKNOWN_SCALE = Scale(weight=0.02)
"""Nothing is known of a foreign model, so it counts as little as the weakest recipe's."""
_PREFIX = "own/"


@dataclass(frozen=True)
class Scaling:
    """The classifier's input is (pixel / 255 − mean) / deviation, for each of its channels."""

    mean: Sequence[float] = (0.0,)
    deviation: Sequence[float] = (1.0,)
    mix: Sequence[Sequence[float]] = ()
    """[3, channels]; what R, G and B add to each channel first. By default RGB, or its grey."""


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
    output: Output | None = None,
    scale: Scale = UNKNOWN_SCALE,
) -> Manifest:
    """The manifest's `settings` say how the classifier's first output was read."""
    if folder.exists():
        raise InvalidInput(f"{folder} exists already; choose another folder, or remove it")
    model = load_onnx(classifier)
    layout = input_layout(model.graph.input[0], input_size)
    add_pixel_input(model.graph, layout, scaling)
    dequantise(model.graph)
    probe = _probe(layout.size)
    with publish_folder(folder) as staged:
        graph = staged / "model.onnx"
        onnx.save(model, graph)
        scores, batches = _scores(classifier, graph, probe)
        width = scores.shape[1]
        if len(labels) != max(width, 2):
            two = "two labels, of which it scores the second, as in --labels other,cat"
            raise InvalidInput(
                f"{classifier} has {width} output{'s' * (width != 1)} for an image, and --labels "
                f"has {len(labels)}; give {two if width == 1 else 'one label for each output'}"
            )
        output = read_output(model.graph, scores, output)
        add_tail(model.graph, output, width, gives_evidence=bool(scale.name))
        if not batches:
            model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
        # So that another weight makes another model id, which a running client takes up.
        model.doc_string = repr(scale)
        onnx.save(model, graph)
        manifest = Manifest(
            labels=tuple(labels),
            counts=tuple(counts),
            input_size=layout.size,
            recipe="wrapped",
            scale=scale,
            settings={"output": output, "outputs": width, "batches": batches},
        )
        manifest = seal(staged, manifest)
        if reason := fault(Model(staged).answer(probe[:2]), 2, len(labels)):
            raise InvalidInput(f"{classifier} gives invalid {reason}; check --mean and --std")
    return manifest


def _probe(size: int) -> Pixels:
    """Noise, and plain colours that drive the outputs far apart."""
    images = np.random.default_rng(0).integers(0, 256, (6, size, size, 3), np.uint8)
    images[2:] = np.array([(255, 0, 0), (0, 255, 0), (20, 20, 60), (240,) * 3])[:, None, None]
    return images


def _scores(classifier: Path, graph: Path, images: Pixels) -> tuple[Floats, bool]:
    """The scores [images, outputs], and whether the graph also takes several images at once."""
    try:
        session = open_graph(graph)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        cause = str(error).rpartition("failed:")[2][:300]
        raise InvalidInput(
            f"ONNX Runtime cannot load {classifier} ({cause}); export it with standard operators"
        ) from error

    def run(batch: Pixels) -> Floats:
        return np.asarray(session.run(None, {"pixels": batch})[0], np.float32)

    try:
        singly = np.stack([run(image[None]) for image in images])
    except Exception as error:
        raise InvalidInput(
            f"{classifier} does not run on one image of {images.shape[1]} pixels "
            f"({str(error)[:200]}); export it with a batch of 1, or a dynamic one"
        ) from error
    if singly.squeeze().ndim > 2:
        raise InvalidInput(
            f"{classifier} gives the shape {singly.shape[1:]} for an image; export it with one "
            "score for each class as its first output, and a batch of 1 or a dynamic one"
        )
    scores = singly.reshape(len(images), -1)
    if not np.isfinite(scores).all():
        raise InvalidInput(f"{classifier} gives NaN or infinity; check --mean and --std")
    with suppress(Exception):  # Exporters fix the batch at their example's unless told otherwise.
        return scores, np.allclose(run(images[:3]).reshape(3, -1), scores[:3], 1e-3, 1e-4)
    return scores, False


def load_onnx(path: Path) -> onnx.ModelProto:
    """With one input, one output, and names that clash with none that are added to it."""
    model = read_onnx(path)
    # Old exporters list the weights among the inputs.
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1 or not model.graph.output:
        raise InvalidInput(f"{path} has {len(inputs)} inputs; a classifier takes the images alone")
    del model.graph.input[:], model.graph.output[1:], model.graph.value_info[:]
    model.graph.input.extend(inputs)
    return compose.add_prefix(model, _PREFIX, inplace=True)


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


def _constant(graph: onnx.GraphProto, name: str, values: object) -> str:
    graph.initializer.append(numpy_helper.from_array(np.array(values, np.float32), name))
    return name


def add_pixel_input(graph: onnx.GraphProto, layout: Layout, scaling: Scaling) -> None:
    (own,) = graph.input
    kind = own.type.tensor_type.elem_type
    if kind == TensorProto.INT8:
        raise InvalidInput("the model takes int8 codes; export it with an input of floats or bytes")
    mean, deviation = np.array(scaling.mean), np.array(scaling.deviation)
    if not {len(mean), len(deviation)} <= {1, layout.channels} or not (deviation > 0).all():
        raise InvalidInput(f"--mean and a positive --std take 1 or {layout.channels} numbers each")
    # A model that takes bytes has its normalisation inside.
    offset, divisor = (0, 1) if kind == TensorProto.UINT8 else (255 * mean, 255 * deviation)
    mix = scaling.mix or (np.eye(3) if layout.channels == 3 else [[0.299], [0.587], [0.114]])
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
