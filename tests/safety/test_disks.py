"""A full disk or a kill loses nothing that was there, and a damaged folder is never used."""

import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from coinfer.core.storage import remove_partials
from coinfer.errors import BadFormat, Unavailable
from coinfer.models.runtime import Model
from coinfer.sdk.audits import Audits
from coinfer.sdk.transport import Transport
from coinfer.tasks.rule_store import RuleStore
from coinfer.transport.addresses import free_port
from tests.colours import colour_folder, colour_model, png
from tests.network import COINFER, PATIENCE, refusal, run, running, wait_for

pytestmark = pytest.mark.slow

RULE = Path(__file__).parent.parent / "compatibility" / "samples" / "rule-1.safetensors"


@pytest.fixture
def disk(tmp_path):
    """8 MB of tmpfs, mounted in a namespace of its own and reached through /proc."""
    mount = 'mount -t tmpfs -o size=8m none "$0" && echo mounted && cat'
    place = tmp_path / "disk"
    place.mkdir()
    command = ["sh", "-c", 'exec unshare -Urm sh -c "$0" "$1"', mount, place]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces, to mount a small tmpfs")
        yield Path(f"/proc/{holder.pid}/root{place}")


@contextlib.contextmanager
def full(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "ballast").write_bytes(bytes(9 * 2**20))
    yield
    (disk / "ballast").unlink()


def test_a_full_disk_or_a_kill_loses_no_model_and_no_report(network, disk):
    data, port = colour_folder(network.folder / "data", ["red", "green"]), free_port()
    network.aggregator()
    network.gateway("--allow-audits", "--auditor", f"127.0.0.1:{port}")
    training = ["--recipe", "plain", "--epochs", 1, "--name", "north"]
    client = network.client("--data", data, "--state", disk, *training)
    flags = ["auditor", "--port", port, "--aggregator", network.address, "--state", disk]
    auditor = network.start(*flags)
    network.wait_until_ready(1)
    wait_for(lambda: network.http.post("/v1/audits", json={"client": "-"}).status_code == 404)
    audits = Audits(Transport(network.url))
    first = audits.start("north").id
    report = audits.wait(first)
    (model,) = disk.glob("models/*")

    colour_folder(data, ["blue"])
    with full(disk):
        with pytest.raises(Unavailable, match="No space"):
            audits.start("north")
        client.process.send_signal(signal.SIGHUP)
        client.wait_for_log("still serving the earlier model")
    assert "No space" in client.log
    assert "Traceback" not in client.log
    assert network.predict(png("red")).status_code == 200

    client.process.send_signal(signal.SIGHUP)
    wait_for(psutil.Process(client.process.pid).children)
    interrupted = audits.start("north")
    client.kill()
    auditor.kill()
    network.start(*flags)
    wait_for(lambda: network.http.get("/v1/audits").is_success)
    assert audits.get(first).report == report
    assert audits.get(interrupted.id).ended
    assert list(disk.glob("models/*")) == [model]
    assert Model(model).manifest.labels == ("green", "red")


def test_a_full_disk_keeps_the_installed_rule(disk):
    store = RuleStore(disk)
    store.install(RULE.read_bytes())
    with full(disk), pytest.raises(Unavailable, match="No space"):
        store.install(RULE.read_bytes())
    assert store.file("rule", "learned").path.read_bytes() == RULE.read_bytes()


def test_a_kill_while_publishing_leaves_no_folder(tmp_path):
    script = """
import os, pathlib
from coinfer.core.storage import publish_folder
with publish_folder(pathlib.Path("model")) as staged:
    (staged / "model.onnx").write_text("half")
    os.kill(os.getpid(), 9)
"""
    killed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, timeout=PATIENCE)
    assert killed.returncode == -signal.SIGKILL
    assert not (tmp_path / "model").exists()
    remove_partials(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def _newer(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder: (folder / "model.onnx").write_bytes(b"cut"), "checksum"),
        (lambda folder: (folder / "model.onnx").unlink(), "model.onnx is missing"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "not JSON"),
        (_newer, "upgrade coinfer"),
    ],
)
def test_a_damaged_or_newer_model_is_never_served(tmp_path, harm, message):
    harm(folder := colour_model(tmp_path / "model", ["red", "green"]))
    with pytest.raises(BadFormat, match=message):
        Model(folder)


def test_a_damaged_rule_is_not_overwritten_in_silence(tmp_path):
    file = tmp_path / "rules" / "learned" / "rule.safetensors"
    file.parent.mkdir(parents=True)
    file.write_bytes(b"damaged")
    with pytest.raises(BadFormat, match="not replaced"):
        RuleStore(tmp_path).install(RULE.read_bytes())
    assert file.read_bytes() == b"damaged"


def test_up_names_a_full_state_folder(disk, tmp_path):
    # `up` resolves its state folder, so it must run in the namespace that has the mount.
    inside = ["nsenter", "-U", "-m", "--preserve-credentials", "-t", disk.parts[2], *COINFER]
    data, state = colour_folder(tmp_path / "data", ["red"], 1), tmp_path / "disk"
    with full(disk), running(*inside):
        flags = "--data", data, "--state", state, "--port", 0, "--recipe", "plain"
        line = refusal(run("up", *flags))
    assert f"writing to the state folder {state} stopped: [Errno 28] No space" in line
