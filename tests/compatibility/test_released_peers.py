"""Services of the released main, taken from git history, in one network with today's."""

import subprocess
import sys

import httpx
import pytest

from coinfer.transport.addresses import free_port
from coinfer_lab.bench.servers import search_path
from tests.colours import png
from tests.network import PATIENCE, running, wait_for

RELEASED = "587638b"
RULES = ["auto", "blend", "average", "robust"]
MAKE_MODELS = """
import pathlib, tests.colours as colours
colours.colour_model(pathlib.Path("north"), ["red", "green"], size=16)
colours.colour_model(pathlib.Path("south"), ["green", "blue"], size=48)
"""


@pytest.fixture
def released_python(tmp_path, pytestconfig):
    archive = ["git", "-C", pytestconfig.rootpath, "archive", RELEASED]
    packed = subprocess.run(archive, capture_output=True)
    if packed.returncode:
        pytest.skip(f"needs the commit {RELEASED}; run: git fetch --unshallow")
    (checkout := tmp_path / "released").mkdir()
    subprocess.run(["tar", "-xC", checkout], input=packed.stdout, check=True)
    python = ["env", f"PYTHONPATH={search_path(checkout)}", sys.executable, "-P"]
    where = [*python, "-c", "import coinfer, coinfer_client as c; print(coinfer, c)"]
    assert subprocess.check_output(where, text=True).count(str(checkout)) == 2
    return python


@pytest.mark.slow
def test_released_and_new_services_work_together_and_answer_alike(network, released_python):
    subprocess.run([*released_python, "-c", MAKE_MODELS], cwd=network.folder, check=True)
    (join := network.folder / "join").write_text("j" * 32)
    (service := network.folder / "service").write_text("s" * 32)
    joining, serving = ["--join-token-file", join], ["--service-token-file", service]
    ports = free_port(), free_port()
    old_address = f"127.0.0.1:{ports[0]}"
    both = ["--aggregator", f"{network.address},{old_address}", *joining]

    network.aggregator(*joining, *serving)
    network.start("client", "--model", "north", "--name", "north", *both)
    network.gateway(*serving, "--allow-votes", "--aggregator", old_address)
    with running(*released_python, "-m", "coinfer_cli"):
        network.aggregator(*joining, *serving, port=ports[0])
        south = network.start("client", "--model", "south", "--name", "south", *both)
        network.gateway(*serving, "--allow-votes", port=ports[1])
    urls = [network.url, f"http://127.0.0.1:{ports[1]}"]

    def ask(url, rule="auto"):
        files = [("image", png(colour)) for colour in ("red", "blue", (90, 140, 60))]
        query = {"rule": rule, "explain": True}
        return httpx.post(f"{url}/v1/predict", files=files, params=query, timeout=PATIENCE).json()

    network.wait_until_ready(2)
    network.services[-1].wait_for_log("following")
    wait_for(lambda: ask(urls[1]).get("answered") == 2)
    for rule in RULES:
        old, new = (ask(url, rule)["predictions"] for url in urls)
        assert [prediction["label"] for prediction in new[:2]] == ["red", "blue"]
        for theirs, ours in zip(old, new, strict=True):
            assert ours["probabilities"] == pytest.approx(theirs["probabilities"], abs=1e-4)
            assert {vote["name"] for vote in ours["votes"]} == {"north", "south"}

    assert south.stop() == 0
    assert [ask(url)["answered"] for url in urls] == [1, 1]
    assert not [each.log for each in network.services if "Traceback" in each.log]
