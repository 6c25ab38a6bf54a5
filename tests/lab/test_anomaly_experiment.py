import numpy as np
import pytest

from coinfer_lab.anomaly import greedy
from coinfer_lab.anomaly.experiment import run, table
from tests.encoders import patch_encoder
from tests.parts import write_parts


def test_the_quick_selection_is_the_greedy_one(monkeypatch):
    monkeypatch.setattr(greedy, "_CANDIDATES", 20)
    points, picks = np.random.default_rng(0).normal(size=(500, 5)), [0]
    while len(picks) < 100:
        picks.append(np.square(points[:, None] - points[picks]).sum(2).min(1).argmax())
    assert greedy.farthest_first(points, 100).tolist() == picks


@pytest.mark.slow
def test_banks_of_three_sites_find_scratches(tmp_path):
    write_parts(tmp_path / "data/train", 30)
    write_parts(tmp_path / "data/test", 10, 10, seed=1, masks=True)
    encoder = patch_encoder(tmp_path / "encoder").path
    summary = run(str(tmp_path / "data"), encoder, 3, (), tmp_path / "state", tmp_path / "out")
    together = summary["methods"]["patches, 3 sites"]
    assert (together["auc"], together["peak_on_defect"]) == (1, 1)
    assert "patches, 3 sites" in table(summary)
