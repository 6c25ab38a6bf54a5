"""Audits of real client processes, through the gateway and the command line."""

import json
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from coinfer.datasets.catalog import open_source
from coinfer.errors import Unavailable
from coinfer.images.decoding import encode_png
from coinfer.learning.settings import Training
from coinfer.sdk.audits import Audits
from coinfer.sdk.transport import Transport
from coinfer.simulation.partitions import Partition
from coinfer.simulation.slots import Slot
from coinfer.transport.addresses import free_port
from tests.colours import colour_folder, colour_model, png, trained_on
from tests.network import Network, refusal, run, wait_for

pytestmark = pytest.mark.slow

ODD_LABEL = "<b>&é"
TOKEN = ["--service-token", "secret"]


def noise_folder(folder, brightness, images):
    """A class folder for each label. Where their brightness is equal, the labels are random."""
    random = np.random.default_rng(0)
    for label, level in brightness.items():
        (folder / label).mkdir(parents=True)
        for number in range(images):
            pixels = random.normal(level, 70, (16, 16, 3)).clip(0, 255).astype(np.uint8)
            (folder / label / f"{number}.png").write_bytes(encode_png(pixels))
    return folder


def train(folder, data, partition, epochs):
    from coinfer.learning.loading import make_job
    from coinfer.learning.training import train_model

    source = open_source(str(data))
    settings = Training(recipe="early-exit", input_size=16, epochs=epochs)
    train_model(
        make_job(source, settings, Slot(partition)), folder, source.spec, source.fingerprint()
    )
    return folder


def start_auditor(network, port, *flags):
    return network.auditor(port, "--metrics-port", free_port(), *TOKEN, *flags)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("audits")) as network:
        port, folder, models = free_port(), network.folder, network.state / "models"
        network.aggregator(*TOKEN)
        network.gateway("--allow-audits", "--auditor", f"127.0.0.1:{port}", *TOKEN)
        noise = noise_folder(folder / "noise", dict.fromkeys([ODD_LABEL, "b", "c"], 128), 100)
        shades = noise_folder(folder / "shades", {str(n): 60 + 40 * n for n in range(4)}, 220)
        network.serve(train(models / "parrot", noise, Partition(hold_out=0.4), epochs=60))
        skewed = Partition(clients=3, shards=1, hold_out=0.45)
        network.serve(train(models / "novice", shades, skewed, epochs=3))
        network.serve(colour_model(folder / "stranger", ["red"], size=16))
        network.wait_until_ready(3)
        auditor = start_auditor(network, port, "--state", network.state)
        audits = Audits(Transport(network.url))
        yield SimpleNamespace(network=network, audits=audits, auditor=auditor, port=port)


def audit(site, client, references=0):
    return site.audits.wait(site.audits.start(client, references).id)


def restart(site, *flags):
    assert site.auditor.stop() == 0
    site.auditor = start_auditor(site.network, site.port, *flags)


@pytest.fixture(scope="module")
def parrot(site):
    page = site.network.folder / "parrot.html"
    flags = ["--url", site.network.url, "--json", "--references", 2, "--html", page]
    result = run("audit", "parrot", *flags)
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(report=json.loads(result.stdout), page=page.read_text("utf-8"))


def test_random_labels_learnt_by_heart_leak(parrot):
    report = parrot.report
    assert (report["client"], report["verdict"]) == ("parrot", "leaks")
    assert report["members"] == report["non_members"] > 100
    attacks = report["attacks"]
    assert {"posterior", "entropy", "logistic", "label", "confidence", "timing"} <= set(attacks)
    assert all(attacks[name]["auc"] >= 0.8 for name in ("loss", "lira", "rmia"))
    assert attacks["exit"]["significant"]
    assert attacks["loss"]["epsilon"] > 0
    assert report["network"]["verdict"] == "leaks"
    assert "rmia" in report["network"]["attacks"]


def test_the_page_needs_nothing_else_and_keeps_labels_as_text(parrot):
    assert parrot.page.count("<svg") == 2
    assert "&lt;b&gt;&amp;é" in parrot.page
    assert not any(text in parrot.page for text in (ODD_LABEL, "<script", "http:", "https:"))


def test_a_barely_trained_model_on_a_skewed_shard_shows_its_classes_but_no_leak(site):
    report = audit(site, "novice")
    assert report.verdict == "no leak found"
    assert report.attacks["loss"].auc <= 0.55
    assert report.class_exposure.auc > 0.9
    assert site.auditor.metrics["coinfer_audit_leaks", "novice", "direct"] == 0


def test_with_no_client_named_the_combined_answer_is_audited(site):
    result = run("audit", "--url", site.network.url)
    assert result.stdout.startswith("the network: leaks\n"), result.stderr
    assert "clients without consent: 1" in result.stdout
    assert site.auditor.metrics["coinfer_audit_leaks", "", "network"] == 1


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"client": "stranger"}', 403, "has not consented"),
        ('{"client": "nöbody"}', 404, "no client 'nöbody'"),
        ('{"client": "parrot", "references": 3}', 400, "even"),
        ('{"references": 2}', 400, "name the client"),
        ('{"clinet": "parrot"}', 400, "clinet"),
        ('{"client": ""}', 400, "client"),
        ('{"client": "\\ud800"}', 400, "JSON"),
        ("[", 400, "JSON"),
    ],
)
def test_an_audit_that_cannot_run_is_refused_at_once(site, body, status, cause):
    response = site.network.http.post("/v1/audits", content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_an_unknown_audit_is_not_found(site):
    for path in ("nothing", "nothing/report.html", "%2e%2e"):
        assert site.network.http.get(f"/v1/audits/{path}").status_code == 404


def test_data_that_no_longer_matches_gives_no_verdict(site):
    image = site.network.folder / "shades" / "0" / "0.png"
    moved = shutil.move(image, site.network.folder)
    try:
        started = site.audits.start("novice")
        assert site.audits.start("novice").id == started.id
        with pytest.raises(Unavailable, match="no longer matches its manifest"):
            site.audits.wait(started.id)
    finally:
        shutil.move(moved, image)
    assert site.audits.get(started.id).verdict is None
    assert site.auditor.metrics["coinfer_audit_failed", "novice"] == 1


def test_the_idle_auditor_holds_no_package_that_only_an_audit_needs(site, parrot):
    files = " ".join(part.path for part in psutil.Process(site.auditor.process.pid).memory_maps())
    assert not any(f"/{name}/" in files for name in ("torch", "sklearn", "scipy"))


def test_a_client_that_dies_in_mid_audit_gives_no_verdict_and_leaves_no_series(site):
    network = site.network
    client = network.serve(network.state / "models" / "parrot", "--name", "mortal")
    network.wait_until_ready(4)
    wait_for(lambda: network.http.post("/v1/audits", json={"client": "mortal"}).is_success)
    # The audit's process is still starting, so the client is frozen before its first question.
    client.process.send_signal(signal.SIGSTOP)
    started = site.audits.list()[0]
    wait_for(lambda: (now := site.audits.get(started.id)).ended or "asking" in now.stage)
    client.kill()
    with pytest.raises(Unavailable, match=r"'mortal' .* in mid-audit"):
        site.audits.wait(started.id)
    wait_for(lambda: not any("mortal" in key for key in site.auditor.metrics))


def test_a_site_that_allows_it_audits_itself_while_it_serves(site):
    network = site.network
    data = colour_folder(network.folder / "own", ["red", "blue"], 110)
    model = colour_model(network.folder / "homely", ["red", "blue"], size=16)
    client = network.serve(trained_on(model, data, range(0, 220, 2)), "--allow-audits")
    wait_for(lambda: network.http.post("/v1/audits", json={"client": "homely"}).is_success)
    (started,) = [each for each in site.audits.list() if each.client == "homely"]
    while not site.audits.get(started.id).ended:
        reply = network.predict(png("red")).json()
        assert reply["answered"] == reply["asked"]
    report = site.audits.wait(started.id)
    assert (report.verdict, report.members, report.self_reported) == ("no leak found", 110, True)
    assert site.audits.list()[0].models == {"homely": network.clients()["homely"]["model_id"]}
    assert site.auditor.metrics["coinfer_audit_self_reported", "homely"] == 1
    assert "own word" in site.audits.page(started.id)
    files = " ".join(part.path for part in psutil.Process(client.process.pid).memory_maps())
    assert "/sklearn/" not in files
    assert not site.audits.get(started.id).stale
    assert client.stop() == 0

    client = network.serve(model, "--label-only")
    wait_for(lambda: "another defence" in site.audits.get(started.id).stale)
    assert "This verdict is stale" in site.audits.page(started.id)
    assert ("coinfer_audit_leaks", "homely", "direct") not in site.auditor.metrics
    assert client.stop() == 0


def test_reports_survive_a_restart_and_a_new_model_is_audited_unasked(site, parrot):
    network, folder = site.network, site.network.folder
    before = site.audits.list()
    interrupted = site.audits.start("novice")
    owned = folder / "owned"
    owned.mkdir()
    consent = ["--model", owned, "--data", folder / "shades", "--data", folder / "noise"]
    restart(site, *consent, "--reports", network.state / "audits", "--audit-on-change")
    assert [(a.id, a.verdict) for a in site.audits.list()[1:]] == [
        (a.id, a.verdict) for a in before
    ]
    assert "auditor stopped" in site.audits.get(interrupted.id).error
    assert site.audits.get(before[-1].id).report
    assert site.auditor.metrics["coinfer_audit_leaks", "parrot", "direct"] == 1
    assert network.http.post("/v1/audits", json={"client": "parrot"}).status_code == 403

    small = Partition(clients=4, partition="iid")
    network.serve(train(owned / "small", folder / "noise", small, epochs=1))
    (unasked,) = wait_for(lambda: [a for a in site.audits.list() if a.client == "small"])
    assert site.audits.wait(unasked.id).verdict == "too little data"
    assert ("coinfer_audit_leaks", "small", "direct") not in site.auditor.metrics


def test_a_mistyped_model_folder_stops_the_auditor(tmp_path):
    assert "no model folder" in refusal(run("auditor", "--model", "nowhere", cwd=tmp_path))


def test_a_gateway_without_an_auditor_says_so(colours):
    response = colours.http.get("/v1/audits")
    assert (response.status_code, "--auditor" in response.json()["error"]) == (503, True)
