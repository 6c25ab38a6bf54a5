import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from coinfer.models.manifest import read_manifests
from coinfer.transport.addresses import free_port
from tests.colours import colour_model
from tests.network import PATIENCE, environment, run, series, wait_for

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
CLIENTS = 3


def quick_start():
    """The commands of the README's first section."""
    section = (ROOT / "README.md").read_text().split("\n## ")[0]
    blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    return [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """`make demo` in an empty folder, made small through the environment."""
    folder, port = tmp_path_factory.mktemp("demo"), free_port()
    (folder / ".venv").symlink_to(sys.prefix)
    variables = environment(
        COINFER_PORT=str(port),
        COINFER_URL=f"http://127.0.0.1:{port}",
        COINFER_CLIENTS=str(CLIENTS),
        COINFER_EPOCHS="8",
        MAKEFLAGS="",
        ARGS="",
    )
    assert ["make", "demo"] in quick_start()
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        make = subprocess.Popen(
            ["make", "--silent", "-f", ROOT / "Makefile", "--assume-old=.venv/.runnable", "demo"],
            stdout=out,
            stderr=err,
            cwd=folder,
            env=variables,
        )
    try:
        wait_for(lambda: "Ctrl-C" in (folder / "err").read_text() or make.poll() is not None)
        assert make.poll() is None, (folder / "err").read_text()
        yield folder, variables, psutil.Process(make.pid).children(recursive=True)
    finally:
        make.terminate()
        make.wait(PATIENCE)


def test_up_prints_where_everything_is(demo):
    folder, variables, _ = demo
    lines = dict(line.split(": ") for line in (folder / "out").read_text().splitlines())
    assert list(lines) == ["ready", "aggregator", "metrics"]
    assert lines["ready"] == variables["COINFER_URL"]
    metrics = series(lines["metrics"])
    assert metrics["coinfer_aggregator_members", "ready"] == CLIENTS
    assert ("coinfer_aggregator_client_seconds_count", "client-02") in metrics


def test_the_first_answer_has_a_decision(demo):
    folder, variables, _ = demo
    sample = min(folder.glob(".coinfer/samples/*/*.png"))
    reply = json.loads(run("predict", sample, "--json", **variables).stdout)
    assert reply["calibration"] == "current"
    assert reply["predictions"][0]["decision"] != "uncalibrated"
    manifests = read_manifests(folder / ".coinfer")
    half = sum((len(manifest.held_out) + 1) // 2 for manifest in manifests)
    assert f"Calibrated on {half} held-out images" in (folder / "err").read_text()


def test_the_quick_start_and_the_printed_command_work(demo):
    folder, variables, _ = demo
    printed = re.search(r"Try: +(.*)", (folder / "err").read_text())[1]
    commands = [command for command in quick_start() if command[0] != "make"]
    assert len(commands) >= 3
    for command in [*commands, shlex.split(printed)]:
        words = [
            word.replace("http://127.0.0.1:8000", variables["COINFER_URL"]) for word in command
        ]
        result = subprocess.run(words, cwd=folder, env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        if command[0] == "curl":
            assert json.loads(result.stdout)["answered"] == CLIENTS


def test_the_network_has_learnt_and_no_process_of_it_holds_torch(demo):
    _, variables, processes = demo
    result = run("evaluate", "--data", "digits", "--json", "--url", variables["COINFER_URL"])
    report = json.loads(result.stdout)
    assert report["images"] == 360
    assert report["accuracy"]["auto"] > max(
        client["alone"] for client in report["clients"].values()
    )
    assert len(processes) == CLIENTS + 4
    for process in processes if sys.platform == "linux" else ():
        assert not any("libtorch" in mapped.path for mapped in process.memory_maps())


def test_a_second_network_runs_beside_the_first_on_its_models_and_ends_whole(demo, network):
    state = demo[0] / ".coinfer"
    models = sorted((state / "models").iterdir())
    flags = [
        "--clients",
        CLIENTS,
        "--epochs",
        8,
        "--state",
        state,
        "--port",
        network.url.split(":")[2],
    ]
    network.http.headers["authorization"] = "Bearer secret"
    up = network.start(
        "up", *flags, "--api-key", "secret", "--no-allow-votes", COINFER_ALLOW_AUDITS="0"
    )
    up.wait_for_log("Ctrl-C")
    assert network.ready() == {"client-00", "client-01", "client-02"}
    assert network.http.get("/v1/account").json()["allowed"] == ["rules"]
    printed = shlex.split(re.search(r"Add a client: +(.*)", up.log)[1])
    added = network.start(
        *printed[1:], "--model", colour_model(network.folder / "red", ["red"]), "--name", "added"
    )
    network.wait_until_ready(CLIENTS + 1)
    added.stop()
    assert sorted((state / "models").iterdir()) == models
    children = psutil.Process(up.process.pid).children(recursive=True)
    assert up.stop() == 0
    assert not any(child.is_running() for child in children)
