"""Snapshots of a multi-label task whose sites label different findings, as real processes."""

import numpy as np
import pytest

import coinfer
from coinfer.privacy.ledger import read_spends
from tests.cli.test_snapshots import command, ridge_site, snapshot
from tests.cli.test_validation import assert_alike
from tests.colours import png
from tests.encoders import colour_encoder
from tests.findings import FINDINGS, findings_sheet, picture
from tests.network import Network, run, wait_for

pytestmark = pytest.mark.slow
SHARE = "--hold-out", 0.5, "--share-with", "users"


def start(network, *flags):
    encoder = colour_encoder(network.folder / "encoder").path
    network.aggregator("--kind", "multi-label", "--encoder", encoder, *flags)
    network.gateway("--allow-rules")


def join(network, name, patients, findings, *flags):
    findings_sheet(network.folder / name, patients, len(name), findings)
    ridge_site(network, name, *SHARE, *flags)
    wait_for(lambda: name in network.ready())


def state_of(network, name):
    return network.predict(picture(), snapshot=name).json().get("calibration")


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Only `north` labels blue, and it joins after the calibration that `plain` takes."""
    with Network(tmp_path_factory.mktemp("findings")) as network:
        start(network)
        join(network, "west", 200, FINDINGS[1:])
        data = findings_sheet(network.folder / "labelled", 100, 9)
        assert command(network, "calibrate", "--data", data).returncode == 0
        snapshot(network, "create", "v0")
        join(network, "north", 200, FINDINGS)
        for name in "plain", "v1":
            snapshot(network, "create", name)
        options = "--against", "v0", "--html", network.folder / "v1.html"
        network.report = snapshot(network, "validate", "v1", *options)
        wait_for(lambda: state_of(network, "plain") == "current")
        yield network


def test_each_site_is_measured_on_the_findings_that_it_labels(clinic):
    report, west = clinic.report, clinic.report["sites"]["west"]
    assert west["images"] == pytest.approx(200, abs=40)
    assert 0.9 < west["accuracy"] <= 1
    assert (list(west["findings"]), west["alone"]["findings"]["red"]["auc"] > 0.99) == (
        ["green", "red"],
        True,
    )
    for own in report["overall"]["findings"].values():
        assert min(own["sensitivity"], own["specificity"], own["right_when_present"]) > 0.88
    assert report["calibration"]["cases"] == list(report["cases"]) == ["2"]
    assert report["cases"]["2"]["images"] == report["overall"]["images"] / 2
    # `v0` has no other site.
    assert report["comparison"]["overall"]["images"] == west["images"]
    shown, page = (
        command(clinic, "snapshot", "show", "v1").stdout,
        (clinic.folder / "v1.html").read_text(),
    )
    tables = clinic.http.get("/v1/dashboard/report?snapshot=v1").text
    for title in "Each finding beside", "findings, beside its own model", "with one answer each":
        assert all(title in text for text in (shown, page, tables))


@pytest.mark.parametrize("name", ["v1", "plain"])
def test_an_export_answers_about_images_and_cases_as_the_network_does(clinic, tmp_path, name):
    snapshot(clinic, "export", name, "--out", tmp_path / name)
    random = np.random.default_rng(0)
    images = [
        picture(*random.permutation(FINDINGS)[: row % 5 // 2], random=random) for row in range(60)
    ]
    images.append(png((255, 0, 255)))
    answers = assert_alike(clinic, tmp_path / name, images)
    assert {each.flagged for each in answers} == {True, False}
    assert {"sure", "unknown"} <= {each.decision for each in answers}
    (file := tmp_path / "red.png").write_bytes(picture("red"))
    assert "red" in run("predict", file, "--snapshot", tmp_path / name).stdout


def test_nothing_is_cleared_once_a_findings_only_site_has_withdrawn(clinic):
    snapshot(clinic, "promote", "v1")
    assert coinfer.connect(clinic.url).predict(picture()).flagged is False
    withdrawal = run("snapshot", "withdraw", "v1", "--name", "north", "--state", clinic.state)
    assert withdrawal.returncode == 0
    wait_for(lambda: snapshot(clinic, "show", "plain")["missing_classes"] == ["blue"])
    wait_for(lambda: state_of(clinic, "plain") == "current")
    for name in "v1", "plain":
        reply = clinic.predict(picture(), picture("blue"), snapshot=name).json()
        assert (reply["missing_clients"], reply["missing_classes"]) == (["north"], ["blue"])
        assert [(p["flagged"], p["decision"] == "sure") for p in reply["predictions"]] == [
            (True, False)
        ] * 2
    assert not any("Traceback" in service.log for service in clinic.services)


def test_a_private_site_pays_once_for_a_patient_with_all_findings(network):
    start(network)
    join(network, "north", 500, FINDINGS[1:], "--epsilon", 8)
    join(network, "west", 100, FINDINGS[:2])
    snapshot(network, "create", "v1")
    first, again = (snapshot(network, "validate", "v1") for _ in range(2))
    north = first["sites"]["north"]
    assert (north["counts_epsilon"], north) == (8, again["sites"]["north"])
    assert north["images"] == pytest.approx(250, abs=50)
    assert (list(north["findings"]), first["calibration"]["cases"]) == (["green", "red"], [])
    spends = read_spends(network.state / "ledgers" / "site.json")
    assert [(each.purpose, each.unit) for each in spends] == [
        ("fit", "group"),
        ("validation", "group"),
    ]


def test_no_image_is_cleared_of_a_listed_finding_that_no_site_labels(tmp_path):
    (tmp_path / "classes.txt").write_text("\n".join(["No Finding", *FINDINGS]))
    with Network(tmp_path) as network:
        start(network, "--classes", tmp_path / "classes.txt")
        join(network, "west", 100, FINDINGS[1:])
        data = findings_sheet(tmp_path / "labelled", 100, 9)
        summary = command(network, "calibrate", "--data", data).stdout
        assert "No site labels 'blue'" in summary
        assert "The flag clears" not in summary
        wait_for(lambda: state_of(network, "live") == "current")
        reply = network.predict(picture("blue"), picture()).json()
        assert reply["missing_classes"] == ["blue"]
        for each in reply["predictions"]:
            assert (each["flagged"], each["decision"] == "sure") == (True, False)
        assert each["findings"]["red"]["decision"] == "absent"
        snapshot(network, "create", "v1")
        assert "labels 'blue'" in command(network, "snapshot", "validate", "v1").stderr
