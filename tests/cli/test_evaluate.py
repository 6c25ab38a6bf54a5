import json

import pytest

from tests.colours import colour_folder
from tests.network import run


def test_evaluate_scores_every_rule_class_and_client(colours, tmp_path):
    colour_folder(tmp_path / "test", ["Red", "green", "blue", "yellow", "white"], 4)
    colour_folder(tmp_path / "train", ["red"], 1)
    (tmp_path / "test" / "green" / "broken.png").write_bytes(b"no image")
    result = run("evaluate", "--url", colours.url, "--data", tmp_path, "--json")
    report = json.loads(result.stdout)
    assert "broken.png" in result.stderr
    assert (report["images"], report["skipped"]) == (20, 1)
    assert {"auto", "average", "confidence", "softmax", "entropy"} < report["accuracy"].keys()
    assert report["accuracy"]["evidence"] == 0.8
    assert "not fitted" in report["unavailable"]["learned"]
    assert report["classes"]["white"] == {"images": 4, "accuracy": 0}
    assert report["clients"]["north"] == pytest.approx({"alone": 0.4, "adds": 0})
    assert report["clients"]["west"] == pytest.approx({"alone": 0.6, "adds": 0.2})

    table = run("evaluate", "--url", colours.url, "--data", tmp_path, "--rule", "evidence").stdout
    assert "80.0%" in table
    assert "+20.0 points" in table


def test_clients_lists_the_members(colours):
    assert "blue, yellow, red" in run("clients", "--url", colours.url).stdout
    listed = json.loads(run("clients", "--json", COINFER_URL=colours.url).stdout)
    assert [client["name"] for client in listed["clients"]] == ["north", "south", "west"]
