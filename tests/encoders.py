"""A tiny encoder that needs no torch: random features of an image's mean colour."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from coinfer.core.spec import Tiling
from coinfer.models.encoder_folder import FLOAT_GRAPH, EncoderManifest, seal_encoder

_GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
colours (uint8[n, {size}, {size}, 3] pixels) => (float[n, {width}] features) {{
    floats = Cast<to = 1>(pixels)
    mean = ReduceMean<axes = [1, 2], keepdims = 0>(floats)
    mixed = MatMul(mean, directions)
    shifted = Add(mixed, phases)
    features = Cos(shifted)
}}
"""


def colour_encoder(folder, seed=0, size=16, width=32):
    """An `EncoderFolder`. Each seed gives another digest."""
    random = np.random.default_rng(seed)
    model = parser.parse_model(_GRAPH.format(size=size, width=width))
    arrays = {
        "directions": random.normal(0, 0.01, (3, width)),
        "phases": random.uniform(0, 2 * np.pi, width),
    }
    for name, values in arrays.items():
        model.graph.initializer.append(numpy_helper.from_array(values.astype("f4"), name))
    folder.mkdir(parents=True)
    onnx.save(model, folder / FLOAT_GRAPH)
    return seal_encoder(folder, EncoderManifest(name="colours", input_size=size, width=width))


_PIXEL_GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
pixels (uint8[n, 8, 8, 3] pixels) => (float[n, 192] features) {
    floats = Cast<to = 1>(pixels)
    features = Flatten(floats)
}
"""


def pixel_encoder(folder):
    """Its features are the pixels, so a head on it can learn a few images by heart."""
    folder.mkdir(parents=True)
    onnx.save(parser.parse_model(_PIXEL_GRAPH), folder / FLOAT_GRAPH)
    return seal_encoder(folder, EncoderManifest(name="pixels", input_size=8, width=192))


_PATCH_GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
patches (uint8[n, {size}, {size}, 3] pixels) => (uint8[n, {width}] codes) {{
    floats = Cast<to = 1>(pixels)
    planes = Transpose<perm = [0, 3, 1, 2]>(floats)
    means = AveragePool<kernel_shape = [{patch}, {patch}], strides = [{patch}, {patch}]>(planes)
    colours = Transpose<perm = [0, 2, 3, 1]>(means)
    mixed = MatMul(colours, directions)
    shifted = Add(mixed, phases)
    waves = Cos(shifted)
    flat = Flatten(waves)
    codes = QuantizeLinear(flat, step, zero)
}}
"""


def patch_encoder(folder, seed=0, size=32, grid=8, depth=16, resolution=32):
    """Its codes are random features of each patch's mean colour."""
    random, width = np.random.default_rng(seed), grid**2 * depth
    model = parser.parse_model(_PATCH_GRAPH.format(size=size, width=width, patch=size // grid))
    arrays = {
        "directions": random.normal(0, 0.006, (3, depth)).astype("f4"),
        "phases": random.uniform(0, 2 * np.pi, depth).astype("f4"),
        "step": np.float32(1 / 45),
        "zero": np.uint8(128),
    }
    for name, values in arrays.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    folder.mkdir(parents=True)
    onnx.save(model, folder / FLOAT_GRAPH)
    tiling = Tiling(resolution, grid)
    return seal_encoder(
        folder, EncoderManifest(name="patches", input_size=size, width=width, tiling=tiling)
    )
