import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import floats
from onnx import numpy_helper, parser

from coinfer.datasets.catalog import open_source
from coinfer.errors import BadFormat, InvalidInput
from coinfer.learning.encoders import make_encoder
from coinfer.models import tuning
from coinfer.models.encoder import Encoder, pool
from coinfer.models.encoder_folder import FLOAT_GRAPH, INT8_GRAPH, fetch_encoder
from coinfer.models.graphs import open_graph
from tests.colours import colour_folder
from tests.encoders import colour_encoder

IMAGES = tuning.sample_images(4, 8)
_TOKENS = """
<ir_version: 9, opset_import: ["": 17]>
own (float[{batch}, 3, 8, 8] images) => (float[{batch}, 6, 32] tokens) {{
    patches = Reshape(images, shape)
    product = MatMul(patches, weights)
    shifted = Add(product, bias)
    tokens = Mul(shifted, gains)
}}
"""


def own_model(path, batch="n"):
    """A site's ONNX file that gives tokens."""
    model, random = parser.parse_model(_TOKENS.format(batch=batch)), np.random.default_rng(0)
    shapes = {"weights": (32, 32), "bias": (32,), "gains": (32,)}
    constants = {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    constants["shape"] = np.array([-1 if batch == "n" else 1, 6, 32])
    model.graph.initializer.extend(map(numpy_helper.from_array, constants.values(), constants))
    onnx.save(model, path)
    return str(path)


@pytest.mark.parametrize("batch", ["n", 1])
def test_an_onnx_file_becomes_an_encoder_with_its_own_features(tmp_path, batch):
    folder = make_encoder(own_model(tmp_path / "own.onnx", batch), tmp_path / "encoder")
    assert (folder.manifest.name, folder.manifest.batches) == ("own.onnx", batch == "n")
    assert set(folder.manifest.files) == {FLOAT_GRAPH, INT8_GRAPH}
    own, inputs = open_graph(tmp_path / "own.onnx"), IMAGES.transpose(0, 3, 1, 2) / np.float32(255)
    expected = np.vstack([pool(own.run(None, {"images": image[None]})[0]) for image in inputs])
    features = Encoder(folder.path).encode(IMAGES)
    assert (features * expected).sum(1).min() > 0.999
    # An image's features do not depend on which others it is batched with.
    np.testing.assert_array_equal(features[2:3], Encoder(folder.path).encode(IMAGES[2:3]))


def test_reference_images_centre_the_features(tmp_path):
    reference = open_source(str(colour_folder(tmp_path / "public", ["red"], 20)))
    model, pixels = own_model(tmp_path / "own.onnx"), reference.load("train", 8).pixels
    plain = Encoder(make_encoder(model, tmp_path / "plain").path).encode(pixels)
    centred = Encoder(make_encoder(model, tmp_path / "c", reference=reference).path).encode(pixels)
    assert np.linalg.norm(plain.mean(0)) > 0.9 > 0.2 > np.linalg.norm(centred.mean(0))
    np.testing.assert_allclose(np.linalg.norm(centred, axis=1), 1, 1e-5)


@given(arrays(np.float32, (7, 3), elements=floats(-8, 8, width=32)))
def test_no_pair_of_eight_bit_products_overflows(weights):
    steps = np.round(weights / (tuning._range_of(weights).clip(1e-12) / 127))
    pairs = np.pad(steps, [(0, 1), (0, 0)]).reshape(4, 2, 3)
    assert abs(steps).max() <= 127
    assert 255 * max(pairs.clip(0).sum(1).max(), -pairs.clip(None, 0).sum(1).min()) < 2**15


def test_a_file_is_fetched_once_and_one_that_differs_from_the_digest_never(tmp_path):
    offered, other = (colour_encoder(tmp_path / str(seed), seed) for seed in (0, 1))
    asked = []

    def honest(digest, name):
        asked.append(name)
        return [offered.file(name).read_bytes()]

    def swapped(digest, name):
        return [(other if name == FLOAT_GRAPH else offered).file(name).read_bytes()]

    with pytest.raises(BadFormat, match="does not match the encoder's digest"):
        fetch_encoder(tmp_path / "store", offered.digest, swapped)
    for _ in range(2):
        copy = fetch_encoder(tmp_path / "store", offered.digest, honest)
    assert (asked, Encoder(copy.path).digest) == ([FLOAT_GRAPH], offered.digest)
    copy.file(FLOAT_GRAPH).write_bytes(b"changed")
    with pytest.raises(BadFormat, match="checksum"):
        Encoder(copy.path)
    with pytest.raises(InvalidInput, match="not an encoder's digest"):
        fetch_encoder(tmp_path / "store", "../elsewhere", honest)
