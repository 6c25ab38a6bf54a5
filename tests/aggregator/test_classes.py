import json

import pytest

from coinfer.models.manifest import read_manifest, seal
from tests.colours import colour_folder, colour_model, png
from tests.network import refusal, run, wait_for


def renamed(folder, *labels):
    seal(folder, read_manifest(folder).model_copy(update={"labels": labels}))
    return folder


def test_another_spelling_draws_a_warning_on_both_sides(network):
    aggregator = network.aggregator()
    network.gateway("--allow-votes")
    network.serve(colour_model(network.folder / "a", ["red", "green"]))
    network.wait_until_ready(1)
    site = network.serve(
        renamed(colour_model(network.folder / "b", ["red", "green"]), "RED", "greens")
    )
    for side in (aggregator, site):
        side.wait_for_log("its class 'greens' looks like the network's 'green'")
    network.wait_until_ready(2)
    shown = network.clients()["b"]
    assert shown["labels"] == ["red", "greens"]
    assert "'greens'" in shown["warnings"][0]
    (prediction,) = network.predict(png("red"), explain=True).json()["predictions"]
    assert {vote["label"] for vote in prediction["votes"]} == {"red"}


@pytest.mark.slow
def test_a_class_list_joins_aliases_leaves_out_the_rest_and_is_read_again(network):
    listed = network.folder / "classes.csv"
    assert "classes.csv" in refusal(run("aggregator", "--port", 0, "--classes", listed))
    listed.write_text("Red\nGreen,greens,lime\nwhite\n")
    aggregator = network.aggregator("--classes", listed)
    network.gateway("--allow-votes")
    network.serve(colour_model(network.folder / "a", ["red", "green"]))
    model = colour_model(network.folder / "b", ["green", "blue", "yellow"])
    site = network.serve(renamed(model, "greens", "blue", "lime"))
    network.serve(colour_model(network.folder / "c", ["blue"]))
    site.wait_for_log("class list lacks 'blue'")
    wait_for(lambda: "class list" in network.clients().get("c", {}).get("reason", ""))
    network.wait_until_ready(2)

    def ask(colour):
        return network.predict(png(colour), explain=True).json()["predictions"][0]

    assert ask("blue")["probabilities"].keys() == {"Red", "Green"}
    assert {vote["label"] for vote in ask("green")["votes"]} == {"Green"}
    assert network.http.get("/v1/classes").json()["classes"][1:] == [
        {"name": "Green", "clients": 2, "images": 300, "aliases": ["greens", "lime"]},
        {"name": "white", "clients": 0, "images": 0, "aliases": []},
    ]
    data = colour_folder(network.folder / "data", ["red", "green"], 2)
    (data / "green").rename(data / "lime")
    report = json.loads(run("evaluate", "--url", network.url, "--data", data, "--json").stdout)
    assert (report["accuracy"]["auto"], list(report["classes"])) == (1, ["Green", "Red"])

    listed.write_text("Red,lime\nGreen,lime\n")
    aggregator.wait_for_log("what was read before stays in use")
    assert ask("green")["label"] == "Green"
    listed.write_text("Red\nGreen,greens\nBlue\n")
    network.wait_until_ready(3)
    assert ask("blue")["label"] == "Blue"
    site.wait_for_log("class list lacks 'lime'")
