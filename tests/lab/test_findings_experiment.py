import numpy as np
import pytest

from coinfer_lab.findings.experiment import run, table
from tests.encoders import colour_encoder
from tests.findings import findings_sheet


@pytest.mark.slow
def test_the_network_tells_findings_as_pooled_data_does(tmp_path):
    for seed, split in enumerate(["train", "test"]):
        findings_sheet(tmp_path / "data" / split, 60, seed)
    encoder = colour_encoder(tmp_path / "encoder").path
    summary = run(str(tmp_path / "data"), encoder, 3, tmp_path / "state", tmp_path / "out")
    means = {method: np.mean([*aucs.values()]) for method, aucs in summary["aucs"].items()}
    assert means["ridge"] > 0.99
    assert means["ridge"] == pytest.approx(means["pooled logistic regression"], abs=0.01)
    assert len(table(summary).splitlines()) == 2 + len(means)
