import json

import numpy as np
import pytest

from coinfer.images.covers import HIDDEN
from coinfer_lab.heatmaps.experiment import run, table
from coinfer_lab.heatmaps.fills import FILLS
from tests.encoders import colour_encoder
from tests.parts import write_parts


@pytest.mark.parametrize("fill", FILLS.values())
def test_each_fill_takes_away_what_is_in_its_ninth_and_nothing_far_from_it(fill):
    for number, hidden in enumerate(HIDDEN):
        row, column = np.argwhere(hidden).mean(0).astype(int) * 10 + 10
        pixels = np.full((60, 60, 3), 100, np.uint8)
        pixels[row - 3 : row + 3, column - 3 : column + 3] = 200
        spots = fill(pixels)[:, row, column, 0]
        assert spots[number] < 105
        assert (spots[~(HIDDEN & hidden).any((1, 2))] == 200).all()


@pytest.mark.slow
def test_covering_the_hottest_ninth_of_a_scratched_part_lowers_its_odds_the_most(tmp_path):
    write_parts(tmp_path / "parts/train", 30, 30)
    write_parts(tmp_path / "parts/test", 4, 8, seed=1, masks=True)
    encoder = colour_encoder(tmp_path / "encoder", size=36).path
    summary = run([f"{tmp_path}/parts?kind=anomaly"], 6, encoder, tmp_path / "state", tmp_path)
    parts = summary["sets"]["parts"]
    assert (parts["images"], parts["masks"], parts["peak_on_defect"]) == (6, 6, 1)
    for drops in parts["drops"].values():
        assert drops["hottest"] > max(0, 2 * drops["random"], 2 * drops["coldest"])
    assert json.loads((tmp_path / "heatmaps.json").read_text())["sets"] == summary["sets"]
    assert len(table(summary).splitlines()) == 2 + len(FILLS)
