"""A multi-label network as real processes: audits at home, from folders, and of the whole."""

import json

import pytest

import coinfer
from coinfer.transport.addresses import free_port
from tests.encoders import colour_encoder
from tests.findings import FINDINGS, findings_sheet
from tests.network import Network, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("findings")) as network:
        folder, port = network.folder, free_port()
        network.aggregator("--kind", "multi-label", "--encoder", colour_encoder(folder / "e").path)
        network.gateway("--allow-audits", "--auditor", f"127.0.0.1:{port}")
        for name, findings, flags in [
            ("shown", FINDINGS[1:], ["--epsilon", "inf", "--hold-out", "0.5"]),
            ("closed", FINDINGS, ["--epsilon", "8", "--allow-audits", "--state", folder / "own"]),
        ]:
            data = findings_sheet(folder / name, 240, len(name), findings, each=1)
            network.client("--data", data, "--name", name, "--recipe", "ridge", *flags)
        network.wait_until_ready(2)
        network.auditor(port, "--state", network.state)
        yield network


def test_each_site_and_the_combined_answer_are_audited(clinic):
    with coinfer.connect(clinic.url) as connection:
        orders = ("shown", 2), ("closed", 2), (None, 0)
        started = [connection.audits.start(*order) for order in orders]
        shown, closed, whole = (connection.audits.wait(each.id) for each in started)
    for report in (shown, closed):
        assert {"loss", "lira", "moment", "moment-lira"} <= report.attacks.keys()
    assert (shown.self_reported, shown.folds) == (False, 0)
    assert (closed.self_reported, closed.folds > 1, closed.members) == (True, True, 240)
    assert (shown.network.members, whole.members) == (shown.members, shown.members), shown.notes
    assert "lira" in shown.network.attacks
    # Three colours leave nothing to learn by heart.
    assert (whole.verdict, "moment" in whole.attacks) == ("no leak found", False)
    assert {each.label for each in whole.classes} == set(FINDINGS[1:])


def test_a_private_site_gets_its_page_to_sign_from_data_that_has_moved(clinic, tmp_path):
    (model,) = (clinic.folder / "own" / "models").glob("[!.]*")
    data = findings_sheet(tmp_path / "moved", 240, len("closed"), each=1)
    where = "--model", model, "--data", data, "--state", clinic.folder / "own"
    result = run("audit", *where, "--html", "page.html", "--json", cwd=tmp_path)
    assert json.loads(result.stdout or pytest.fail(result.stderr))["members"] == 240
    page = (tmp_path / "page.html").read_text()
    for words in "findings together", "have spent ε = 8", "several whitenings":
        assert words in page
