import json

import pytest

from coinfer_lab.epsilon.command import command
from tests.colours import colour_folder
from tests.encoders import colour_encoder


@pytest.mark.slow
def test_accuracy_rises_with_epsilon_and_canaries_pass_it_only_without_noise(tmp_path, capsys):
    for split, images in (("train", 150), ("test", 10)):
        colour_folder(tmp_path / "data" / split, ["red", "green", "blue"], images, seed=images)
    encoder = colour_encoder(tmp_path / "encoder", width=96).path
    options = {"draws": 1, "canaries": 300, "workers": 1, "as_json": True}
    command([str(tmp_path / "data")], encoder, state=tmp_path, out=tmp_path, **options)
    summary = json.loads(capsys.readouterr().out)
    accuracy, bounds = summary["sets"][0]["accuracy"], summary["canaries"]["bounds"]
    assert accuracy["0.5"] <= accuracy["8"] == accuracy["inf"] == [1]
    assert all(max(both) < float(epsilon) for epsilon, both in bounds.items())
    assert min(bounds["inf"]) > 2
    assert (tmp_path / "epsilon.png").exists()
