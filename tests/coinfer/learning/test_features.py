import asyncio
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from coinfer.datasets.catalog import open_source
from coinfer.datasets.holdout import HoldOut, OwnData
from coinfer.learning import feature_cache, features
from coinfer.learning.feature_cache import erase_removed, key_of
from coinfer.learning.settings import Training
from coinfer.models.encoder import Encoder
from coinfer.models.manifest import read_manifest
from coinfer_client.settings import Resources
from coinfer_client.store import ModelStore
from tests.colours import colour_folder, png
from tests.encoders import colour_encoder


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Returns the images, and how many of them were decoded."""
    encoder, decode, decoded = colour_encoder(tmp_path / "encoder"), features.decode, []
    monkeypatch.setattr(features, "decode", lambda *given: decoded.append(1) or decode(*given))

    def load(folder):
        source, shares = open_source(str(folder)), []
        decoded.clear()
        erase_removed(tmp_path, source, source.fingerprint())
        images = features.load_features(source, "train", encoder, None, tmp_path, shares.append)
        erase_removed(tmp_path, source, source.fingerprint())
        expected = source.load("train", 16)
        np.testing.assert_array_equal(
            images.features, Encoder(encoder.path).encode(expected.pixels)
        )
        np.testing.assert_array_equal(images.targets, expected.targets)
        assert shares == sorted(shares)
        return len(decoded)

    return load


def test_only_new_images_are_encoded(load, tmp_path):
    data = colour_folder(tmp_path / "data", ["red", "blue"], 20)
    assert load(data) == 40
    (data / "red/0-0.png").rename(data / "blue/relabelled.png")
    (data / "red/0-1.png").unlink()
    colour_folder(data, ["green"], 2)
    (data / "red/cut.png").write_bytes((data / "red/0-2.png").read_bytes()[:100])
    assert load(data) == 3


def test_a_removed_images_features_are_erased_unless_other_data_has_it(load, tmp_path):
    data, twin = (colour_folder(tmp_path / name, ["red", "blue"], 3) for name in "ab")
    key = key_of((data / "red/0-0.png").read_bytes())
    assert (load(data), load(twin)) == (6, 0)
    (cache,) = tmp_path.glob("features/*")
    for folder, is_kept in [(data, True), (twin, False)]:
        (folder / "red/0-0.png").unlink()
        load(folder)
        assert (key in cache.read_bytes()) == is_kept


def test_features_are_erased_after_the_folder_was_renamed(load, tmp_path):
    load(data := colour_folder(tmp_path / "data", ["red", "blue"], 3))
    data = data.rename(tmp_path / "renamed")
    key = key_of((data / "red/0-0.png").read_bytes())
    (data / "red/0-0.png").unlink()
    assert load(data) == 0
    assert key not in next(tmp_path.glob("features/*")).read_bytes()


def test_no_flipped_bit_fails_a_fit(tmp_path):
    encoder = colour_encoder(tmp_path / "encoder")
    source = open_source(str(colour_folder(tmp_path / "data", ["red", "blue"], 20)))
    right = features.load_features(source, "train", encoder, None, tmp_path).features
    (cache,) = tmp_path.glob("features/*")
    sound, random = cache.read_bytes(), np.random.default_rng(0)
    used = np.flatnonzero(np.frombuffer(sound, np.uint8))
    for place in [*range(120), *random.choice(used, 150)]:
        damaged = bytearray(sound)
        damaged[place] ^= 1 << int(random.integers(8))
        cache.write_bytes(damaged)
        loaded = features.load_features(source, "train", encoder, None, tmp_path).features
        np.testing.assert_array_equal(loaded, right)
        erase_removed(tmp_path, source, str(place))


def test_a_cache_of_format_1_is_used(load, tmp_path):
    assert load(data := colour_folder(tmp_path / "data", ["red", "blue"], 3)) == 6
    (cache,) = tmp_path.glob("features/*")
    with closing(sqlite3.connect(cache)) as database, database:
        database.execute("UPDATE features SET value = substr(value, 1, length(value) - 4)")
    cache.rename(cache.with_name(cache.name.replace("-2.", "-1.")))
    assert load(data) == 0


def test_an_image_that_the_encoder_fails_on_is_skipped(tmp_path, monkeypatch, caplog):
    encoder, encode = colour_encoder(tmp_path / "encoder"), Encoder.encode
    data = colour_folder(tmp_path / "data", ["red", "blue"], 3)
    (data / "red/chosen.png").write_bytes(png("white"))

    def picky(self, pixels):
        if pixels.min() == 255:
            raise RuntimeError
        return encode(self, pixels)

    monkeypatch.setattr(Encoder, "encode", picky)
    settings = Training(recipe="ridge", encoder=str(encoder.path), epsilon=1)
    store = ModelStore(str(data), settings, OwnData(HoldOut(hold_out=0)), Resources(state=tmp_path))
    assert len(read_manifest(store._train(lambda done: None).folder).trained_on) == 6
    assert "chosen.png': the encoder fails on it" in caplog.text


def test_a_restart_after_the_first_fit_needs_no_room_in_the_cache(tmp_path, monkeypatch):
    data = colour_folder(tmp_path / "data", ["red", "blue"], 5)
    encoder = colour_encoder(tmp_path / "encoder")
    settings = Training(recipe="ridge", encoder=str(encoder.path), epsilon=float("inf"))
    store = ModelStore(str(data), settings, OwnData(), Resources(state=tmp_path))
    fitted = store._train(lambda done: None)

    def full(path):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(feature_cache, "_connect", full)
    assert asyncio.run(store.get(lambda done: None)) == fitted


@pytest.mark.parametrize("passes", [lambda pixels: pixels[..., 0].mean() > 128, lambda _: False])
def test_under_epsilon_no_failure_of_the_encoder_shows(tmp_path, monkeypatch, passes):
    encoder, encode = colour_encoder(tmp_path / "encoder"), Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, x: encode(self, x) if passes(x) else 1 / 0)
    data = colour_folder(tmp_path / "data", ["red", "blue"], 5)
    settings = Training(recipe="ridge", encoder=str(encoder.path), epsilon=1)
    store = ModelStore(str(data), settings, OwnData(), Resources(state=tmp_path))
    assert min(read_manifest(store._train(lambda done: None).folder).counts) >= 1


def test_large_files_are_held_a_few_at_a_time(tmp_path, monkeypatch):
    source = open_source(str(colour_folder(tmp_path / "data", ["red", "blue"])))
    encoder, told = colour_encoder(tmp_path / "encoder"), []
    sizes = [len(content) for _, content in source.encoded("train", np.arange(20))]
    whole = features.load_features(source, "train", encoder)
    monkeypatch.setattr(features, "_CHUNK_BYTES", 2 * max(sizes))
    chunked = features.load_features(source, "train", encoder, progress=told.append)
    # Progress is told for each file that is looked up, and then for each chunk.
    assert len(told) - len(sizes) == 7
    np.testing.assert_array_equal(chunked.features, whole.features)
