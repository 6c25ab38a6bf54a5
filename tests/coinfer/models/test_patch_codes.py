"""Patch encoders from ONNX files."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from coinfer.core.spec import Tiling
from coinfer.errors import InvalidInput
from coinfer.learning.encoders import make_encoder
from coinfer.models.encoder import Encoder
from coinfer.models.encoder_folder import MANIFEST
from coinfer.strategies.patches.bank import Bank
from tests.encoders import colour_encoder
from tests.parts import part

_GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
own (float[n, 3, {side}, {side}] images) => (float[] output) {{
    mixed = Conv<strides = [4, 4]>(images, kernels)
    map = Cos(mixed)
    places = Reshape(map, shape)
    patches = Transpose<perm = [0, 2, 1]>(places)
    mean = ReduceMean<axes = [1]>(patches)
    {end}
}}
"""
MAP, TOKENS = "output = Identity(map)", "output = Concat<axis = 1>(mean, patches)"


def made(tmp_path, end, side=32, resolution=None):
    model = parser.parse_model(_GRAPH.format(side=side, end=end))
    kernels = np.random.default_rng(0).normal(0, 0.5, (32, 3, 4, 4)).astype("f4")
    for name, array in {"kernels": kernels, "shape": np.array([0, 32, -1])}.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, tmp_path / "own.onnx")
    return make_encoder(str(tmp_path / "own.onnx"), tmp_path / "made", resolution, patches=True)


@pytest.mark.parametrize(
    ("end", "side", "resolution"), [(MAP, 32, None), (TOKENS, 32, 600), (TOKENS, "side", 32)]
)
def test_a_spot_changes_the_codes_of_its_own_patch(tmp_path, end, side, resolution):
    folder = made(tmp_path, end, side, resolution)
    assert folder.spec.tiling == Tiling(resolution or 32, 8)
    tiles = np.stack([part(0, size=(32, 32))[0]] * 2)
    tiles[1, 8:12, 20:24] = 0

    clean, spotted = Encoder(folder.path).encode(tiles).reshape(2, 64, -1)
    distances = Bank(clean).distances(spotted).reshape(8, 8)
    assert np.unravel_index(distances.argmax(), (8, 8)) == (2, 5)
    assert np.median(distances) < 0.05 < 0.5 < distances.max()


def test_a_graph_without_patches_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="no grid of patches"):
        made(tmp_path, "output = Flatten(mean)")


def test_an_encoder_of_whole_images_is_written_as_ever(tmp_path):
    written = (colour_encoder(tmp_path / "colours").path / MANIFEST).read_text()
    assert "tiling" not in written
    assert '"format_version": 1' in written
