import json

import pytest
from PIL import Image

from tests.colours import colour_folder
from tests.network import run


def test_evaluate_scores_every_rule_class_and_client(colours, tmp_path):
    colour_folder(tmp_path / "test", ["Red", "green", "blue", "yellow", "white"], 4)
    colour_folder(tmp_path / "train", ["red"], 1, seed=1)
    with Image.open(tmp_path / "test" / "blue" / "0-0.png") as copied:
        copied.save(tmp_path / "train" / "red" / "copy.bmp")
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

    assert report["confusion"]["classes"] == ["blue", "green", "red", "white", "yellow"]
    assert report["confusion"]["matrix"][3] == [0, 0, 0, 0, 4]
    yellow = report["per_class"]["yellow"]
    assert (yellow["sensitivity"], yellow["specificity"], yellow["precision"]) == (1, 0.75, 0.5)
    assert yellow["sensitivity_interval"] == pytest.approx([0.5101, 1], abs=1e-4)
    assert report["per_class"]["red"]["auc"] == 1
    assert report["balanced_accuracy"] == report["coverage"] == 0.8
    assert report["decisions"]["uncalibrated"] == 1
    assert {(w["truth"], w["label"]) for w in report["wrong"]} == {("white", "yellow")}
    assert "no client knows 'white'" in result.stderr
    assert "1 of 20 test images, such as" in result.stderr


def test_the_table_and_the_page_show_the_mistakes_and_keep_names_as_text(colours, tmp_path):
    data, page = colour_folder(tmp_path / "data", ["red", "green", "blue"], 3), tmp_path / "p.html"
    (data / "green").rename(data / "greens")
    (data / "blue").rename(data / "<script>$x_$")
    result = run(
        *("evaluate", "--url", colours.url, "--data", data, "--rule", "evidence"),
        *("--details", "--html", page, "--pictures"),
    )
    assert "accuracy 33.3% (12.1–64.6)" in result.stdout
    assert "greens/0-2.png" in result.stdout
    assert "6 answers name classes that the test set lacks" in result.stderr
    assert "if 'green' is 'greens'" in result.stderr
    text = page.read_text()
    assert (text.count("<svg"), text.count("data:image/jpeg")) == (2, 6)
    assert "&lt;script&gt;$x_$" in text
    assert "<script" not in text


def test_clients_lists_the_members(colours):
    assert "blue, yellow, red" in run("clients", "--url", colours.url).stdout
    listed = json.loads(run("clients", "--json", COINFER_URL=colours.url).stdout)
    assert [client["name"] for client in listed["clients"]] == ["north", "south", "west"]
