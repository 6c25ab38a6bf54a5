"""An anomaly network as real processes: audits at home, from folders, and of the whole."""

import json

import numpy as np
import pytest

import coinfer
from coinfer.errors import CoinferError
from coinfer.images.decoding import encode_png
from coinfer.transport.addresses import free_port
from tests.encoders import patch_encoder
from tests.network import Network, run, wait_for

pytestmark = pytest.mark.slow


def mosaics(folder, count, seed):
    """Good parts of two tiles, whose patches have colours that no other part has."""
    (folder / "good").mkdir(parents=True)
    colours = np.random.default_rng(seed).integers(0, 256, (count, 2, 4, 3), np.uint8)
    for number, pixels in enumerate(colours.repeat(8, 1).repeat(8, 2)):
        (folder / "good" / f"{number}.png").write_bytes(encode_png(pixels))
    return folder


@pytest.fixture(scope="module")
def factory(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("banks")) as network:
        folder, port = network.folder, free_port()
        encoder = patch_encoder(folder / "e", size=16, grid=2, resolution=16)
        network.aggregator("--kind", "anomaly", "--encoder", encoder.path)
        network.gateway("--allow-audits", "--allow-rules", "--auditor", f"127.0.0.1:{port}")
        for name, flags in [
            ("shown", []),
            ("closed", ["--allow-audits", "--state", folder / "own"]),
        ]:
            data = mosaics(folder / name, 60, len(name))
            network.client(
                "--data", data, "--name", name, "--recipe", "patches", "--hold-out", "0.5", *flags
            )
        network.wait_until_ready(2)
        network.auditor(port, "--state", network.state)
        yield network


def test_each_site_and_the_combined_answer_are_audited(factory):
    with coinfer.connect(factory.url) as connection:
        connection.calibrate(mosaics(factory.folder / "good", 30, 0), state=factory.folder)
        wait_for(lambda: factory.http.get("/v1/calibration").json()["state"] == "current")
        started = [connection.audits.start(name) for name in ("shown", "closed", None)]
        shown, closed, whole = (connection.audits.wait(each.id) for each in started)
        assert "least-distance" in connection.audits.page(started[0].id)
        with pytest.raises(CoinferError, match="drop --references"):
            connection.audits.wait(connection.audits.start("closed", 2).id)
    assert (shown.self_reported, closed.self_reported) == (False, True)
    assert shown.members == shown.network.members == whole.members > 10, shown.notes
    for findings in shown, shown.network, closed, whole:
        # These banks hold every patch, so a member is at the floor throughout.
        assert (findings.verdict, findings.attacks["at-floor"].auc > 0.9) == ("leaks", True)


def test_a_site_gets_its_page_to_sign_and_takes_no_defence(factory, tmp_path):
    (model,) = (factory.folder / "own" / "models").glob("[!.]*")
    result = run("audit", "--model", model, "--html", "page.html", "--json", cwd=tmp_path)
    assert json.loads(result.stdout or pytest.fail(result.stderr))["verdict"] == "leaks"
    assert "whatever the floor" in (tmp_path / "page.html").read_text()
    joining = "client", "--aggregator", factory.address, "--port", free_port()
    fitting = "--data", factory.folder / "shown", "--recipe", "patches"
    for command in (
        (*joining, "--model", model),
        (*joining, *fitting),
        ("up", "--kind", "anomaly", *fitting),
    ):
        result = run(*command, "--label-only", cwd=tmp_path)
        assert result.returncode
        assert "answers with distances" in result.stderr.splitlines()[-1]
