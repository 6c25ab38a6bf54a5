from pathlib import Path

import pytest

from coinfer_lab.cells import read_json
from coinfer_lab.real.experiment import run, table
from tests.colours import colour_folder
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
