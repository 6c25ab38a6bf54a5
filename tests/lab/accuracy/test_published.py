import statistics
from pathlib import Path

import pytest

from coinfer_lab.accuracy import rows
from coinfer_lab.accuracy.report import sections
from coinfer_lab.cells import read_json

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def summary():
    return read_json(ROOT / "docs/results/accuracy.json")


def test_the_docs_show_what_the_published_cells_say(summary):
    page = (ROOT / "docs/accuracy.md").read_text("utf-8")
    (_, accuracy), *_ = sections(summary)
    assert accuracy in page


@pytest.mark.parametrize("row", [rows.DEFAULT, rows.TUNED_FEDAVG, rows.PAPER_FEDAVG])
def test_the_readme_repeats_the_published_means(summary, row):
    means = [statistics.mean(row.values(summary, column)) for column in summary["columns"]]
    line = " | ".join(f"{mean:.1%}" for mean in means)
    assert line in (ROOT / "README.md").read_text("utf-8")
