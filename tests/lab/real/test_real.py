from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from coinfer.learning.encoders import make_encoder
from coinfer_lab.calibration import experiment as calibration
from coinfer_lab.cells import read_json
from coinfer_lab.data import open_data
from coinfer_lab.real.experiment import run, table
from coinfer_lab.screening import experiment as screening
from tests.colours import colour_folder, shade_folder
from tests.encoders import colour_encoder

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.slow
def test_sites_of_few_classes_gain_by_every_method(tmp_path):
    for seed, split in enumerate(["train", "test"]):
        colour_folder(tmp_path / "data" / split, ["red", "green", "blue", "white"], 12, seed)
    methods = ["alone", "backbone", "ridge", "fedavg", "pooled"]
    encoder = colour_encoder(tmp_path / "encoder").path
    summary = run([str(tmp_path / "data")], methods, encoder, 1, 6, tmp_path, tmp_path, workers=1)
    alone, *together = (cell["balanced"] for cell in summary["cells"])
    assert alone <= 0.75
    assert together == [1] * 4


def test_the_docs_show_the_published_cells():
    assert table(read_json(DOCS / "results/real.json")) in (DOCS / "accuracy.md").read_text("utf-8")


def test_the_docs_show_the_published_screening():
    published = screening.table(read_json(DOCS / "results/screening.json"))
    assert published in (DOCS / "accuracy.md").read_text("utf-8")


@pytest.mark.slow
def test_the_screening_and_calibration_experiments_run(tmp_path):
    for seed, split in enumerate(["train", "test"]):
        shade_folder(tmp_path / "data" / split, ["red", "green", "blue"], 200, seed)
    sets, encoder = [str(tmp_path / "data")], colour_encoder(tmp_path / "encoder").path
    joins = screening.run(sets, ["ridge"], encoder, 3, 3, 0, tmp_path, tmp_path, workers=1)["rows"]
    held_back = {row["site"]: row["held_back"] for row in joins}
    assert (any(held_back["honest"]), any(held_back["two labels swapped"])) == (False, True)
    summary = calibration.run(sets, ["ridge"], 0.05, ["red"], encoder, 1, 3, tmp_path, tmp_path, 1)
    assert summary["rows"][0]["aims"]["flag"]["found"] > 0.85
    assert "balanced flag" in calibration.tables(summary)


@pytest.mark.slow
def test_fine_tuning_trains_the_last_blocks_and_counts_their_bytes(tmp_path, monkeypatch):
    from coinfer_lab.real import tail
    from coinfer_lab.real.linear import LinearHead

    hf = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    hf.Dinov2Model(hf.Dinov2Config(num_hidden_layers=6, **sizes)).save_pretrained(tmp_path / "vit")
    hf.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(tmp_path / "vit")
    monkeypatch.chdir(tmp_path)
    encoder = make_encoder("vit", tmp_path / "encoder", 16, int8=False).path
    for seed, split in enumerate(["train", "test"]):
        colour_folder(tmp_path / "data" / split, ["red", "green", "blue"], 20, seed)
    summary = run([str(tmp_path / "data")], [], encoder, 1, 3, tmp_path, tmp_path, 1, ["data"])
    (cell,) = summary["cells"]
    assert cell["balanced"] == 1
    assert cell["training_bytes"] > 2 * 50 * 3 * 4 * 2 * 12 * 16**2

    # A head that knows nothing is frozen, so only the blocks can learn to satisfy it.
    stem, images = tail.Stem("vit"), open_data(str(tmp_path / "data"), tmp_path).load("train", 16)
    tokens = stem.tokens(images, lambda passes: None)
    before = replace(images, features=stem.tail.standardise(tokens, lambda passes: None))
    weights = np.random.default_rng(0).normal(size=(32, 3)).astype(np.float32)
    head = LinearHead(weights, np.zeros(3, np.float32))
    sites = [np.flatnonzero(images.targets == label) for label in range(3)]
    tuned = tail.fine_tuned(
        stem.tail, head, tokens, images.targets, sites, 0.01, 30, lambda n: None
    )
    after = replace(images, features=tuned.features(tokens, lambda passes: None))
    assert np.mean(head.guesses(before) == images.targets) < 0.9
    assert np.mean(head.guesses(after) == images.targets) == 1
