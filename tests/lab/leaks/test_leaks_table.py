import json

import pytest

from coinfer.errors import InvalidInput
from coinfer_lab.leaks.command import command
from tests.encoders import pixel_encoder


@pytest.mark.slow
def test_noise_hides_what_an_exact_moment_gives_away(tmp_path, capsys):
    options = {"data": "digits", "sizes": "50", "state": tmp_path, "out": tmp_path, "workers": 1}
    encoder = pixel_encoder(tmp_path / "encoder").path
    command(
        recipes="ridge,ridge:0.1,backbone,export", encoder=encoder, sites=2, as_json=True, **options
    )
    exact, noisy, backbone, export = json.loads(capsys.readouterr().out)["rows"]
    assert exact["verdicts"] == ["leaks"] * 2
    assert exact["auc"]["moment"] > 0.95 > 0.65 > noisy["auc"]["moment-lira"]
    assert "moment" not in backbone["auc"].keys() | export["auc"].keys()
    assert export["auc"]["residual"] > 0.7
    with pytest.raises(InvalidInput, match="--encoder"):
        command(recipes="ridge", **options)
