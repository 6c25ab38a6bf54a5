"""`.ci/check-install`: new environments outside the checkout, in which the commands really run.

The tests are one story, and run in order: the site's environment later gains torch, and then the
rest, so that torch is installed once.
"""

import contextlib
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from coinfer.transport.addresses import free_port
from tests.colours import colour_folder, colour_model, png
from tests.network import Network, refusal, run, running, wait_for

ROOT = Path(__file__).parents[2]
MEGABYTES = {"aggregator": 230, "sdk": 320, "gateway": 420, "site": 1000}


class Environment:
    def __init__(self, folder):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        self.install("pip>=25.1")

    def pip(self, *arguments):
        subprocess.run([self.folder / "bin/pip", "--quiet", *arguments], cwd=ROOT, check=True)

    def install(self, *arguments):
        self.pip("install", "--constraint", "constraints.txt", *arguments)

    def python(self, code):
        command = [self.folder / "bin/python", "-I", "-c", code]
        return subprocess.run(command, capture_output=True, text=True)

    def megabytes(self):
        """Of disk, in millions of bytes, with pip and compiled bytecode."""
        return sum(path.lstat().st_blocks for path in self.folder.rglob("*")) * 512 / 1e6

    def active(self):
        return running(self.folder / "bin/coinfer")

    def coinfer(self, *arguments):
        with self.active():
            return run(*arguments, cwd=self.folder.parent)

    def output(self, *arguments):
        result = self.coinfer(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    yield (folder := tmp_path_factory.mktemp("install"))
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def wheel(scratch):
    """Built from the sdist, so that a file which that lacks is missed."""
    build = [sys.executable, "-m", "build", "--outdir", scratch / "dist", ROOT]
    subprocess.run(build, check=True)
    return next(scratch.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def roles(scratch, wheel):
    def made(name):
        environment = Environment(scratch / name)
        environment.install("--group", name)
        environment.install("--no-deps", wheel)
        return environment

    with ThreadPoolExecutor() as pool:
        return dict(zip(MEGABYTES, pool.map(made, MEGABYTES), strict=True))


@pytest.fixture(scope="module")
def photos(scratch):
    return colour_folder(scratch / "photos", ["red", "blue"], images=40)


@pytest.fixture(scope="module")
def live(scratch, roles):
    """Each service runs from its own environment."""
    with Network(scratch) as network:
        network.auditor_port = free_port()
        with roles["aggregator"].active():
            network.aggregator()
        with roles["gateway"].active():
            allowed = ["--allow-votes", "--allow-rules", "--allow-audits"]
            network.gateway(*allowed, "--auditor", f"127.0.0.1:{network.auditor_port}")
        with roles["site"].active():
            network.serve(colour_model(scratch / "north", ["red", "blue"], size=16))
            network.serve(colour_model(scratch / "south", ["red", "green"], size=48))
        network.wait_until_ready(2)
        yield network


@pytest.mark.parametrize("name", MEGABYTES)
def test_a_role_is_small_and_has_no_torch(roles, name, capsys):
    megabytes = roles[name].megabytes()
    with capsys.disabled():
        print(f" {name}: {megabytes:.0f} of {MEGABYTES[name]} MB")
    assert megabytes <= MEGABYTES[name]
    assert "No module named 'torch'" in roles[name].python("import torch").stderr


def test_the_gateway_serves_its_pages(live):
    assets = re.findall(r'(?:src|href)="([^":]+\.(?:js|css|svg))"', live.http.get("/").text)
    assert any(asset.endswith(".js") for asset in assets)
    for page in [*assets, "/docs", "/openapi.json", "/metrics"]:
        live.http.get(page).raise_for_status()


def test_the_sdk_asks(roles, live, scratch):
    sdk, image = roles["sdk"], scratch / "red.png"
    image.write_bytes(png("red"))
    assert "red" in sdk.output("predict", image, "--url", live.url).partition("red.png")[2]
    assert "south" in sdk.output("clients", "--url", live.url)
    code = f"import coinfer; print(coinfer.connect({live.url!r}).predict({str(image)!r}).label)"
    assert sdk.python(code).stdout == "red\n"


def test_a_site_works_without_torch(roles, live, photos):
    site, asking = roles["site"], ["--data", photos, "--url", live.url]
    assert json.loads(site.output("evaluate", *asking, "--json"))


def test_a_command_of_another_role_names_what_to_install(roles, live, photos, scratch):
    assert refusal(roles["sdk"].coinfer("aggregator")).endswith("--group aggregator")
    assert refusal(roles["aggregator"].coinfer("gateway")).endswith("--group gateway")
    joining = ["--data", photos, "--aggregator", live.address, "--state", scratch / "untrained"]
    result = roles["site"].coinfer("client", *joining)
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    assert result.stderr.endswith("pip install --group training\n")


def test_with_torch_a_site_trains_and_an_auditor_audits(roles, live, photos):
    site = roles["site"]
    site.install("--group", "training", "--group", "auditor")
    with site.active():
        live.client("--name", "west", "--data", photos, "--recipe", "plain", "--epochs", 1)
        live.wait_until_ready(3)
        flags = ["--port", live.auditor_port, "--aggregator", live.address, "--state", live.state]
        live.start("auditor", *flags).wait_for_log("listens")
    wait_for(lambda: live.http.get("/v1/audits").is_success)
    assert json.loads(site.output("audit", "west", "--url", live.url, "--json"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_plain_install_runs_a_whole_network(roles, wheel, scratch, source):
    everything, state = roles["site"], scratch / source
    everything.pip("uninstall", "--yes", "coinfer")
    everything.install(wheel if source == "wheel" else f"git+file://{ROOT}")
    state.mkdir()
    with everything.active(), contextlib.ExitStack() as stack:
        up = Network(state).start(
            "up", "--clients", 2, "--epochs", 1, "--port", 0, "--state", state
        )
        stack.callback(up.stop)
        up.wait_for_log("ready: ")
        url = re.search(r"ready: (\S+)", up.log)[1]
        image = next(state.glob("samples/*/07-7.png")).read_bytes()
        assert httpx.post(f"{url}/v1/predict", content=image).json()["answered"] == 2
