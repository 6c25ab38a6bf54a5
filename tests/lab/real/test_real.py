from pathlib import Path

import pytest

from coinfer_lab.calibration import experiment as calibration
from coinfer_lab.cells import read_json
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
