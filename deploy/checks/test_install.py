"""`.ci/check-install`: new environments outside the checkout, in which the commands really run.

The aggregator's group is really installed. The others would take minutes, so their packages are
linked from this environment, which has the same pinned versions, and pip must then find each group
satisfied. The tests are one story, and run in order: the site later gains torch, and then the rest.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import httpx
import pytest
from packaging.dependency_groups import resolve_dependency_groups
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydicom import uid

from coinfer.transport.addresses import free_port
from tests.colours import colour_folder, colour_model, png
from tests.encoders import colour_encoder
from tests.network import Network, refusal, run, running, wait_for
from tests.pacs import hospital

ROOT = Path(__file__).parents[2]
MEGABYTES = {"aggregator": 260, "sdk": 380, "gateway": 650, "pacs": 560, "site": 1250}
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
HERE = Path(metadata.distribution("numpy").locate_file(""))


def needed_by(texts):
    """The names of these requirements and of all that they bring."""
    found, due = set(), [(Requirement(text), "") for text in texts]
    while due:
        wanted, extra = due.pop()
        if not wanted.marker or wanted.marker.evaluate({"extra": extra}):
            name = canonicalize_name(wanted.name)
            for each in {(name, own) for own in ("", *wanted.extras)} - found:
                found.add(each)
                due += [(Requirement(text), each[1]) for text in metadata.requires(name) or ()]
    return {name for name, _ in found}


def packages_of(*groups):
    return needed_by(resolve_dependency_groups(PYPROJECT["dependency-groups"], *groups))


class Environment:
    def __init__(self, folder, *venv_flags):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", *venv_flags, folder], check=True)
        (self.packages,) = folder.glob("lib/*/site-packages")

    def pip(self, *arguments):
        command = [self.folder / "bin/python", "-m", "pip", "--quiet", *arguments]
        subprocess.run(command, cwd=ROOT, check=True)

    def install(self, *arguments):
        self.pip("install", "--constraint", "constraints.txt", *arguments)

    def names(self):
        found = metadata.distributions(path=[str(self.packages)])
        return {canonicalize_name(package.name) for package in found}

    def link(self, names, source=HERE):
        for name in names:
            (package,) = metadata.distributions(name=name, path=[str(source)])
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (self.packages / top).exists():
                    (self.packages / top).symlink_to(source / top)

    def link_groups(self, *groups):
        self.link(packages_of(*groups))
        self.install("--no-index", *(f"--group={group}" for group in groups))

    def python(self, code):
        command = [self.folder / "bin/python", "-I", "-c", code]
        return subprocess.run(command, capture_output=True, text=True)

    def megabytes(self):
        """Of disk, in millions of bytes, with pip and compiled bytecode."""
        compiling = [sys.executable, "-m", "compileall", "-qq", "-j0", *self.packages.iterdir()]
        subprocess.run(compiling)
        du = ["du", "-csB1", self.folder, "--dereference-args", *self.packages.iterdir()]
        return int(subprocess.check_output(du).split()[-2]) / 1e6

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
    real = Environment(scratch / "aggregator")
    real.install("pip>=25.1")
    seeds = real.names()
    real.install("--group", "aggregator")
    assert real.names() == seeds | packages_of("aggregator")
    roles = {"aggregator": real}
    for name in MEGABYTES.keys() - roles.keys():
        roles[name] = Environment(scratch / name, "--without-pip")
        roles[name].link(seeds, real.packages)
        roles[name].link_groups(name)
    for environment in roles.values():
        environment.install("--no-deps", wheel)
    return roles


@pytest.fixture(scope="module")
def photos(scratch):
    return colour_folder(scratch / "photos", ["red", "blue"], images=90)


@pytest.fixture(scope="module")
def live(scratch, roles):
    """Each service runs from its own environment."""
    with Network(scratch) as network:
        network.auditor_port = free_port()
        with roles["aggregator"].active():
            network.aggregator("--encoder", colour_encoder(scratch / "encoder").path)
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


def test_the_wheel_has_the_pages_templates_and_not_the_lab(wheel, roles):
    with zipfile.ZipFile(wheel) as archive:
        files = archive.namelist()
    templates = {str(file.relative_to(ROOT)) for file in (ROOT / "coinfer").rglob("*.html")}
    assert set() < templates <= set(files)
    assert not any(file.startswith("coinfer_lab") for file in files)
    assert "experiment" not in roles["sdk"].output("--help")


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


def test_a_site_works_without_torch(roles, live, photos, scratch):
    site, asking = roles["site"], ["--data", photos, "--url", live.url]
    assert json.loads(site.output("check", "--data", photos, "--json"))["classes"]["red"]
    with site.active():
        ridge = live.client("--name", "east", "--data", photos, "--recipe", "ridge", "--epsilon", 8)
    live.wait_until_ready(3)
    assert json.loads(site.output("evaluate", *asking, "--json", "--html", scratch / "report.html"))
    assert "<svg" in (scratch / "report.html").read_text()
    site.output("calibrate", *asking, "--error", 0.2)
    (model,) = live.state.glob("models/[!.]*")
    assert json.loads(site.output("audit", "--model", model, "--data", photos, "--json"))
    local = roles["sdk"].output("predict", scratch / "red.png", "--local", "--url", live.url)
    assert "red" in local.partition("red.png")[2]
    if shared := os.environ.get("SHARED_DATA"):
        scan = ["predict", f"{shared}/images/dicom/JPEG-LL.dcm", "--url", live.url]
        site.output(*scan)
        assert "pip install python-gdcm" in roles["sdk"].coinfer(*scan).stderr
    assert ridge.stop() == 0
    live.wait_until_ready(2)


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
    site.link_groups("training", "auditor")
    with site.active():
        live.client(
            "--name", "west", "--data", photos, "--recipe", "plain", "--epochs", 1, "--allow-audits"
        )
        live.wait_until_ready(3)
        flags = [
            "--port",
            live.auditor_port,
            "--aggregator",
            live.address,
            "--state",
            live.folder / "auditor",
        ]
        live.start("auditor", *flags).wait_for_log("listens")
    wait_for(lambda: live.http.get("/v1/audits").is_success)
    assert json.loads(site.output("audit", "west", "--url", live.url, "--json"))


def test_a_plain_install_from_git_runs_a_whole_network(roles, scratch):
    everything, state = roles["site"], scratch / "git"
    everything.link(needed_by(PYPROJECT["project"]["dependencies"]))
    everything.pip("uninstall", "--yes", "coinfer")
    everything.install(f"git+file://{ROOT}")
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


def test_the_adapter_alone_reports_on_a_compressed_study(roles, live, scratch):
    archive = hospital.Storescp(scratch / "archive")
    flags = ["--port", free_port(), "--send-to", archive.target, "--url", live.url, "--quiet", 0.1]
    with roles["pacs"].active():
        adapter = live.start("pacs", *flags)
    adapter.wait_for_log("listens")
    scan = hospital.image(1, 1, "blue")
    scan.compress(uid.RLELossless)
    with archive.running():
        hospital.storescu(adapter.option("--port"), scratch, scan, proposal="-xr")
        adapter.wait_for_log("stored a")
    assert list(hospital.decisions(*archive.reports(1))) == ["blue"]


def test_the_sdk_alone_exports_a_validated_snapshot_and_answers_from_it(roles, scratch):
    sdk, folder = roles["sdk"], scratch / "snapshots"
    photos = colour_folder(folder / "photos", ["red", "blue"], images=90, seed=7)
    with Network(folder) as network:
        with roles["aggregator"].active():
            network.aggregator("--encoder", colour_encoder(folder / "encoder").path)
        with roles["gateway"].active():
            network.gateway("--allow-rules")
        with roles["site"].active():
            network.client(
                "--data", photos, "--recipe", "ridge", "--epsilon", "inf", "--share-with", "users"
            )
        network.wait_until_ready(1)
        for words in ["create"], ["validate"], ["export", "--out", folder / "v1"]:
            sdk.output("snapshot", *words, "v1", "--url", network.url)
    (folder / "image.png").write_bytes(png("blue"))
    reply = json.loads(
        sdk.output("predict", folder / "image.png", "--snapshot", folder / "v1", "--json")
    )
    assert (reply["predictions"][0]["label"], reply["calibration"]) == ("blue", "current")
