"""A tiny encoder that needs no torch: random features of an image's mean colour."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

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
