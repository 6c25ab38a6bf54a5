"""Freezing a task, promoting it and rolling back, as real processes."""

import json
import shutil
import signal

import pytest

import coinfer
from coinfer.transport.addresses import free_port
from tests.colours import colour_folder, colour_model, png, shade_folder
from tests.encoders import colour_encoder
from tests.network import refusal, run, wait_for

pytestmark = pytest.mark.slow
PROBE = png((200, 120, 60))


def command(network, *arguments):
    return run(*arguments, "--url", network.url, cwd=network.folder)


def snapshot(network, *arguments):
    result = command(network, "snapshot", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def answer(network, **parameters):
    """Who answered, and the probabilities."""
    reply = network.predict(PROBE, **parameters).json()
    return reply.get("snapshot"), reply.get("predictions", [{}])[0].get("probabilities")


def ridge_site(network, name, *flags):
    recipe = "--recipe", "ridge", "--epsilon", "inf"
    return network.client("--name", name, "--data", network.folder / name, *recipe, *flags)


def test_a_promoted_snapshot_outlasts_new_models_and_restarts_and_rolls_back(network):
    folder, log = network.folder, network.folder / "access"
    aggregator = network.aggregator()
    network.gateway("--allow-rules", "--access-log", log)
    north = network.serve(colour_model(folder / "north", ["red", "green"]))
    network.serve(colour_model(folder / "south", ["green", "blue"]))
    network.wait_until_ready(2)
    _, before = answer(network)
    first = snapshot(network, "create", "v1")
    assert (first["missing_clients"], first["differences"]) == ([], [])
    assert answer(network)[0] == "live"
    snapshot(network, "promote", "v1")

    with network.under_load(PROBE, 2) as replies:
        shutil.rmtree(folder / "north")
        colour_model(folder / "north", ["red", "yellow"])
        north.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "yellow" in answer(network, snapshot="live")[1])
        assert answer(network) == ("v1", before)
        assert snapshot(network, "show", "v1")["differences"] == ["north has another model"]
        assert snapshot(network, "create", "v2")["digest"] != first["digest"]
        snapshot(network, "promote", "v2")
        assert "yellow" in answer(network)[1]
        snapshot(network, "promote", "v1")
        assert answer(network) == ("v1", before)
    assert {reply.status_code for reply in replies} == {200}
    lines = [json.loads(line) for line in log.read_text().splitlines() if "/v1/predict" in line]
    assert (lines[-1]["snapshot"], lines[-1]["snapshot_digest"]) == ("v1", first["digest"])

    north.kill()
    wait_for(lambda: snapshot(network, "show", "v1")["missing_classes"] == ["red"])
    assert network.predict(PROBE).json()["missing_clients"] == ["north"]
    aggregator.kill()
    network.aggregator()
    network.serve(folder / "north")
    wait_for(lambda: answer(network) == ("v1", before))
    with coinfer.connect(network.url) as connection:
        assert connection.predict(PROBE, snapshot="v2").snapshot == "v2"
        assert connection.tasks()[0].snapshot == "v1"

    assert "is promoted" in refusal(command(network, "snapshot", "remove", "v1"))
    assert "already" in refusal(command(network, "snapshot", "create", "V1"))
    assert "another name" in refusal(command(network, "snapshot", "create", "live"))
    assert "cannot name" in refusal(command(network, "snapshot", "create", "../v3"))
    assert "`ridge`" in refusal(command(network, "snapshot", "validate", "v1"))
    assert network.predict(PROBE, snapshot="v3").status_code == 404
    snapshot(network, "promote", "live")
    snapshot(network, "remove", "v1")
    assert [each["name"] for each in snapshot(network, "list")["snapshots"]] == ["v2"]
    assert answer(network)[0] == "live"
    assert not any("Traceback" in service.log for service in network.services)


def test_a_ridge_snapshot_reaches_a_replica_and_follows_a_withdrawal(network):
    folder, names, second = network.folder, ["red", "green", "blue"], free_port()
    (folder / "tasks").mkdir()
    colour_encoder(folder / "encoder")
    (folder / "tasks" / "parts.toml").write_text('encoder = "../encoder"')
    both = "--aggregator", f"{network.address},127.0.0.1:{second}"
    first = network.aggregator("--tasks", folder / "tasks")
    network.gateway("--allow-rules", *both)
    for seed, name in enumerate(["north", "south"]):
        shade_folder(folder / name, names, 60, seed)
    north, _ = ridge_site(network, "north", *both), ridge_site(network, "south", *both)
    network.wait_until_ready(2)
    new = shade_folder(folder / "new", names, 40, 2)
    assert command(network, "calibrate", "--data", new).returncode == 0
    _, before = answer(network)
    made = snapshot(network, "create", "v1")
    snapshot(network, "promote", "v1")
    assert (made["calibration"], answer(network)) == ("current", ("v1", before))

    # The live network moves on, and the snapshot needs nothing that it has dropped.
    assert "A snapshot keeps" in command(network, "calibrate", "--remove").stdout
    colour_folder(folder / "north", ["yellow"], 30)
    north.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "yellow" in answer(network, snapshot="live")[1])
    assert command(network, "calibrate", "--data", new).returncode == 0
    assert snapshot(network, "show", "v1")["digest"] == made["digest"]
    replica = network.aggregator("--tasks", folder / "tasks", "--state", folder / "b", port=second)
    replica.wait_for_log("copied the promotion")
    replica.wait_for_log("'north' serves the snapshot")
    wait_for(lambda: len(list(folder.glob("b/tasks/parts/rules/sets/*/set.safetensors"))) == 2)
    first.kill()
    wait_for(lambda: answer(network) == ("v1", pytest.approx(before, abs=1e-5)))
    assert network.predict(PROBE).json()["calibration"] == "current"

    withdraw = "snapshot", "withdraw", "v1", "--state", network.state
    assert "--name" in refusal(run(*withdraw))
    assert run(*withdraw, "--name", "north").returncode == 0
    wait_for(lambda: snapshot(network, "show", "v1")["missing_clients"] == ["north"])
    wait_for(lambda: network.predict(PROBE).json()["calibration"] == "current")
    assert network.predict(PROBE).json()["answered"] == 1
    assert network.predict(PROBE, snapshot="live").json()["answered"] == 2
    assert len(list(network.state.glob("kept/*/model"))) == 1

    snapshot(network, "promote", "live")
    snapshot(network, "remove", "v1")
    assert len(list(folder.glob("b/tasks/parts/rules/sets/*"))) == 1
    assert not list(folder.glob("b/tasks/parts/rules/snapshot-encoders/[!.]*"))
    assert not any("Traceback" in service.log for service in network.services)


def test_a_site_that_turns_to_epsilon_serves_no_exact_model_for_a_snapshot(network):
    network.aggregator("--encoder", colour_encoder(network.folder / "encoder").path)
    network.gateway("--allow-rules")
    colour_folder(network.folder / "north", ["red", "green"], 40)
    north = ridge_site(network, "north")
    network.wait_until_ready(1)
    snapshot(network, "create", "v1")
    north.stop()
    ridge_site(network, "north", "--epsilon", 8).wait_for_log("not serving the model")
    network.wait_until_ready(1)
    assert network.predict(PROBE, snapshot="v1").status_code == 503
    assert "too few sites" in refusal(command(network, "snapshot", "promote", "v1"))


def test_live_never_stands_in_for_a_promoted_snapshot_that_is_damaged(network):
    network.aggregator()
    network.gateway("--allow-rules")
    network.serve(colour_model(network.folder / "north", ["red", "green"]))
    network.wait_until_ready(1)
    snapshot(network, "create", "v1")
    for name in "promotion/promoted.json", "snapshots/v1/snapshot.json":
        snapshot(network, "promote", "v1")
        assert answer(network)[0] == "v1"
        file = network.state / "rules" / name
        file.write_text(
            file.read_text().replace("green", "greet").replace('{"', "{", "prom" in name)
        )
        wait_for(lambda: network.predict(PROBE).status_code == 503)
    snapshot(network, "promote", "live")
    snapshot(network, "remove", "v1")
    assert answer(network)[0] == "live"


def test_a_promoted_snapshot_outlasts_an_encoder_that_its_site_has_not_approved(network):
    folder = network.folder
    (folder / "tasks").mkdir()
    colour_encoder(folder / "old"), colour_encoder(folder / "new", seed=1)
    (task := folder / "tasks" / "parts.toml").write_text('encoder = "../old"')
    aggregator = network.aggregator("--tasks", folder / "tasks")
    network.gateway("--allow-rules")
    colour_folder(folder / "north", ["red", "green"], 20)
    north = ridge_site(network, "north")
    network.wait_until_ready(1)
    snapshot(network, "create", "v1"), snapshot(network, "promote", "v1")
    before = answer(network)
    task.write_text('encoder = "../new"')
    for _ in range(2):
        north.wait_for_log("serves snapshots alone")
        wait_for(lambda: answer(network) == before)
        assert network.predict(PROBE, snapshot="live").status_code == 503
        assert aggregator.metrics["coinfer_aggregator_answering_members", "parts"] == 1
        north.stop()
        north = ridge_site(network, "north")
    assert len(list(network.state.glob("models/[!.]*"))) == 1
