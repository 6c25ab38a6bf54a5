"""Encoders from a model's folder, against the same model after its own processor."""

import hashlib
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_sample_image

from coinfer.core.spec import Tiling
from coinfer.datasets.source import digest_files
from coinfer.errors import InvalidInput
from coinfer.images.decoding import resize
from coinfer.learning.encoder_store import made_encoder, made_folder
from coinfer.learning.encoders import make_encoder
from coinfer.learning.networks import hub, preprocessing
from coinfer.models.encoder import Encoder, pool
from coinfer.models.encoder_folder import DEFAULT_ENCODER, seal_encoder
from coinfer.models.wrapping import Scaling

SIDE = 32
SQUARE = {"height": SIDE, "width": SIDE}
FLOWER = resize(load_sample_image("flower.jpg")[None], SIDE)


def saved(folder, processor, model=None):
    torch.manual_seed(0)
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic")
    (model or hf.ResNetModel(config)).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def plain():
    return hf.ViTImageProcessor(size=SQUARE)


def blue_first():
    return hf.MobileViTImageProcessor(size={"shortest_edge": SIDE}, crop_size=SQUARE)


def own_output(folder, **config):
    processor = hf.AutoImageProcessor.from_pretrained(folder)
    with torch.no_grad():
        model = hf.AutoModel.from_pretrained(folder, **config)
        return model(**processor(Image.fromarray(FLOWER[0]), return_tensors="pt"))


def cosine(encoder, output):
    return (Encoder(encoder.path).encode(FLOWER) * pool(output.numpy())).sum()


@pytest.mark.parametrize(
    ("processor", "options"),
    [
        ("MobileViT", {}),
        ("EfficientNet", {"include_top": True}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("ViT", {"do_normalize": False}),
        ("ViT", {"do_rescale": False}),
        ("ViT", {"rescale_factor": 1 / 256, "image_mean": 0.5, "image_std": 0.2}),
        ("ConvNext", {}),
        ("CLIP", {}),
    ],
)
def test_a_scaling_gives_what_its_processor_gives(processor, options):
    processor = getattr(hf, f"{processor}ImageProcessor")(**options)
    scaling = preprocessing.measure_scaling(preprocessing.without_geometry(processor), SIDE)
    for colour in np.random.default_rng(0).integers(0, 256, (4, 3), np.uint8):
        own = processor(Image.new("RGB", (50, 40), tuple(colour)), return_tensors="pt")
        mixed = colour / 255 @ (scaling.mix or np.eye(3))
        expected = own.pixel_values[0, :, 99, 99].numpy()
        assert (mixed - scaling.mean) / scaling.deviation == pytest.approx(expected, abs=1e-3)


def test_a_mean_and_a_deviation_are_taken_as_stated_so_that_digests_stay():
    processor = hf.BitImageProcessor()
    scaling = preprocessing.measure_scaling(preprocessing.without_geometry(processor), SIDE)
    assert scaling == Scaling(processor.image_mean, processor.image_std)


def test_an_encoder_has_its_processors_size_and_channel_order(tmp_path):
    encoder = make_encoder(model := saved(tmp_path / "model", blue_first()), tmp_path / "encoder")
    assert encoder.manifest.input_size == SIDE
    assert cosine(encoder, own_output(model).pooler_output) > 0.99999


def test_an_export_that_differs_from_the_processor_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(preprocessing, "measure_scaling", lambda processor, size: Scaling())
    with pytest.raises(InvalidInput, match="other features for a photograph"):
        make_encoder(saved(tmp_path / "model", blue_first()), tmp_path / "encoder")
    assert not (tmp_path / "encoder").exists()


def test_a_masked_autoencoder_sees_all_of_a_picture_each_time(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": SIDE, "patch_size": 8}
    config = hf.ViTMAEConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    model = saved(tmp_path / "model", plain(), hf.ViTMAEModel(config))
    encoder = make_encoder(model, tmp_path / "encoder", int8=False)
    first, second = Encoder(encoder.path).encode(np.vstack([FLOWER, FLOWER]))
    assert (first == second).all()
    assert cosine(encoder, own_output(model, mask_ratio=0.0).last_hidden_state) > 0.99999


def test_a_graph_that_draws_random_numbers_is_refused(tmp_path):
    graph = """<ir_version: 9, opset_import: ["": 17]>
    noisy (float[n, 3, 4, 4] images) => (float[n, 48] features) {
        flat = Flatten(images)
        noise = RandomUniformLike<high = 0.01, seed = 1.0>(flat)
        features = Add(flat, noise)
    }"""
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "noisy.onnx")
    with pytest.raises(InvalidInput, match="other features at each call"):
        make_encoder(str(tmp_path / "noisy.onnx"), tmp_path / "encoder")


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    model = saved(tmp_path / "model", plain())
    weights = load_file(file := Path(model, "model.safetensors"))
    del weights[lost := "embedder.embedder.convolution.weight"]
    save_file(weights, file)
    with pytest.raises(InvalidInput, match=f"lacks weights .* {lost}"):
        make_encoder(model, tmp_path / "encoder")


def first_folder(identity, state):
    """Where the first revision kept an encoder."""
    key = hashlib.sha256(ascii([identity, None]).encode()).hexdigest()
    return state / "encoders" / f"made-{key[:12]}"


def test_a_kept_encoder_is_used_again_only_if_it_gives_its_models_features(tmp_path, caplog):
    model = saved(tmp_path / "model", plain())
    earlier = first_folder(digest_files([("", Path(model, "model.safetensors"))]), tmp_path)
    manifest = make_encoder(model, earlier).manifest
    # As if another version of torch had exported it.
    digest = seal_encoder(earlier, manifest.model_copy(update={"name": "earlier"})).digest
    assert made_encoder(model, None, tmp_path).digest == digest
    assert "made again" not in caplog.text

    blue_first().save_pretrained(model)
    assert cosine(made_encoder(model, None, tmp_path), own_output(model).pooler_output) > 0.99999
    assert "made again" in caplog.text
    assert Encoder(earlier).digest == digest


def test_an_earlier_encoder_that_has_lost_its_manifest_is_made_again(tmp_path):
    model = saved(tmp_path / "model", plain())
    earlier = first_folder(digest_files([("", Path(model, "model.safetensors"))]), tmp_path)
    earlier.mkdir(parents=True)
    assert cosine(made_encoder(model, None, tmp_path), own_output(model).pooler_output) > 0.99999


def test_only_the_default_is_taken_from_the_first_revision_unchecked(tmp_path):
    assert made_folder(DEFAULT_ENCODER, None, tmp_path) == first_folder(DEFAULT_ENCODER, tmp_path)
    assert made_folder("apple/mobilevit", None, tmp_path) != first_folder(
        "apple/mobilevit", tmp_path
    )


def deep(folder, kind="ViT", channels=32):
    sizes = {"hidden_size": channels, "intermediate_size": 16, "image_size": SIDE, "patch_size": 8}
    config = getattr(hf, f"{kind}Config")(num_hidden_layers=6, num_attention_heads=1, **sizes)
    torch.manual_seed(0)
    return saved(folder, plain(), getattr(hf, f"{kind}Model")(config))


@pytest.mark.parametrize(("kind", "channels", "parts"), [("ViT", 32, 6), ("SiglipVision", 640, 4)])
def test_a_deep_transformer_gives_features_of_three_depths(tmp_path, kind, channels, parts):
    model = deep(tmp_path / "model", kind, channels)
    encoder = make_encoder(model, tmp_path / "encoder", int8=False)
    features = Encoder(encoder.path).encode(FLOWER).reshape(parts, channels)
    tokens = own_output(model).last_hidden_state[0].numpy()
    lead = pool((tokens[0] if kind == "ViT" else tokens.mean(0))[None])[0]
    lengths = np.linalg.norm(features, axis=1)
    np.testing.assert_allclose(features[0] / lengths[0], lead, atol=1e-4)
    np.testing.assert_allclose(lengths[0] / lengths[1:], 2.5, rtol=1e-3)


def test_a_stored_encoder_of_the_last_block_alone_stays_as_it_is(tmp_path, monkeypatch):
    model = deep(tmp_path / "model")
    earlier = first_folder(digest_files([("", Path(model, "model.safetensors"))]), tmp_path)
    with monkeypatch.context() as before:
        before.setattr(hub, "deepened", lambda network, samples: network)
        digest = make_encoder(model, earlier).digest
    kept = made_encoder(model, None, tmp_path)
    assert (kept.digest, kept.manifest.width) == (digest, 64)


def test_a_patch_encoder_ends_with_the_last_block_that_it_needs(tmp_path):
    model = deep(tmp_path / "model")
    encoder = made_encoder(model, 36, tmp_path, patches=True)
    assert (encoder.spec.input_size, encoder.spec.tiling) == (32, Tiling(36, 4))
    assert encoder.path != made_folder(model, 36, tmp_path)
    nodes = onnx.load(encoder.path / "encoder.onnx").graph.node
    assert 0 < sum(node.op_type in ("Softmax", "MultiHeadAttention") for node in nodes) < 6
    codes = Encoder(encoder.path).encode(FLOWER).reshape(16, -1)
    np.testing.assert_allclose((codes - 128.0).std(1), 32, rtol=0.2)
