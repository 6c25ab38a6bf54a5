"""A ridge network as real processes: audits in both ways, and what a newcomer would gain."""

import json

import pytest

import coinfer
from coinfer.models.manifest import read_manifests
from coinfer.transport.addresses import free_port
from tests.colours import colour_folder, colour_model, trained_on
from tests.encoders import colour_encoder
from tests.network import Network, refusal, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ridge(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("ridge")) as network:
        folder, port = network.folder, free_port()
        network.aggregator("--encoder", colour_encoder(folder / "encoder").path)
        network.gateway("--allow-audits", "--auditor", f"127.0.0.1:{port}")
        for name, labels, flags in [
            ("shown", ["red", "green"], []),
            ("closed", ["green", "blue"], ["--allow-audits", "--state", folder / "own"]),
        ]:
            data = colour_folder(folder / name, labels, 60, seed=len(name))
            recipe = "--recipe", "ridge", "--epsilon", "inf"
            network.client("--data", data, "--name", name, *recipe, *flags)
        network.wait_until_ready(2)
        network.auditor(port, "--state", network.state)
        yield network


def test_a_small_site_is_refitted_at_home_or_from_its_folders(ridge):
    with coinfer.connect(ridge.url) as connection:
        started = [connection.audits.start(name) for name in ("shown", "closed")]
        shown, closed = (connection.audits.wait(each.id) for each in started)
    for report in (shown, closed):
        assert (report.folds > 1, report.members, "moment" in report.attacks) == (True, 120, True)
        assert report.verdict != "too little data"
    assert (shown.self_reported, closed.self_reported, closed.network) == (False, True, None)
    (manifest,) = read_manifests(ridge.state)
    assert shown.network.members == len(manifest.held_out), shown.notes


def test_a_newcomer_learns_what_it_would_gain(ridge, tmp_path):
    data = colour_folder(tmp_path / "data", ["red", "blue", "white"], 10)
    # It has never seen blue, and the network has never seen white.
    model = colour_model(tmp_path / "model", ["red", "white"])
    trained_on(model, data, range(0, 30, 2))
    command = "evaluate", "--url", ridge.url, "--model", model, "--data", data
    assert "--local" in refusal(run(*command))
    result = run(*command, "--local", "--json", XDG_CACHE_HOME=str(tmp_path))
    report = json.loads(result.stdout or pytest.fail(result.stderr))
    gains = {name: row["gain"] for name, row in report["classes"].items()}
    assert (report["images"], gains) == (15, {"blue": 1, "red": 0, "white": -1})
    assert (report["shared_classes"]["alone"], report["shared_classes"]["network"]) == (0.5, 1)
    assert (report["classes_gained"], report["classes_brought"]) == (["blue", "green"], ["white"])
