"""Validating a snapshot at its sites, and answering from its export, as real processes."""

import json
import signal

import numpy as np
import pytest

import coinfer
from coinfer.privacy.ledger import read_spends
from tests.cli.test_snapshots import command, ridge_site, snapshot
from tests.colours import colour_folder, noise, png, shade_folder
from tests.encoders import colour_encoder
from tests.network import Network, refusal, run, wait_for

pytestmark = pytest.mark.slow
NAMES = ["red", "green", "blue"]


def start(network, sizes, *flags):
    encoder = colour_encoder(network.folder / "encoder").path
    network.aggregator("--encoder", encoder, "--normal", "green")
    network.gateway("--allow-rules")
    sites = {}
    for seed, (name, size) in enumerate(sizes.items()):
        shade_folder(network.folder / name, NAMES, size, seed)
        sites[name] = ridge_site(network, name, "--hold-out", 0.4, *flags)
    network.wait_until_ready(len(sizes))
    return sites


def assert_alike(network, folder, images):
    """An export's answers, about each image and about cases of two sizes, are its snapshot's."""
    export, answers = coinfer.load(folder), []
    for size in 1, 2, 6:
        cases = {row: images[row : row + size] for row in range(0, len(images), size)}
        with coinfer.connect(network.url) as connection:
            asked = connection.predict_cases(cases, snapshot=export.name)
        for case, ours in export.predict_cases(cases).items():
            theirs, names = (
                asked[case],
                ("label", "decision", "flagged", "candidates", "image", "cohort_id"),
            )
            answers.append(ours)
            # Only a validated one tells `unknown` as its export does.
            if export.name != network.report["snapshot"] and "unknown" in (
                ours.decision,
                theirs.decision,
            ):
                continue
            assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-4)
            assert [getattr(ours, name) for name in names] == [
                getattr(theirs, name) for name in names
            ]
            for name, own in (ours.findings or {}).items():
                assert (own.decision, own.image) == (
                    theirs.findings[name].decision,
                    theirs.findings[name].image,
                )
    assert np.mean([each.decision == "unknown" for each in answers]) < 0.25
    return answers


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("validation")) as network:
        start(network, {"north": 200, "<b>south": 150, "tiny": 2}, "--share-with", "users")
        network.made = snapshot(network, "create", "v1")
        network.report = snapshot(network, "validate", "v1", "--html", network.folder / "v1.html")
        network.test = shade_folder(network.folder / "test", NAMES, 150, 9)
        yield network


def test_the_sites_counts_calibrate_it_and_the_intervals_hold_new_images(clinic):
    report, shown = clinic.report, snapshot(clinic, "show", "v1")
    assert (shown["calibration"], shown["validated"]) == ("current", True)
    assert clinic.made["digest"] != shown["digest"] == report["digest"]
    assert report["sites"]["north"]["images"] == pytest.approx(240, abs=30)
    assert "fewer than 5" in report["sites"]["tiny"]["absent"]
    result = command(clinic, "evaluate", "--data", clinic.test, "--snapshot", "v1", "--json")
    measured, overall = json.loads(result.stdout), report["overall"]
    assert measured["missed"] < 0.08
    found = [1 - each for each in measured["missed_interval"][::-1]]
    for name, (low, high) in [
        ("sensitivity", found),
        ("specificity", measured["cleared_interval"]),
    ]:
        assert overall[f"{name}_interval"][0] <= high
        assert overall[f"{name}_interval"][1] >= low
    assert overall["sure"] > 0.3
    assert 0.9 < overall["alone"]["auc"] <= 1
    page = (clinic.folder / "v1.html").read_text()
    assert (report["digest"] in page, "&lt;b&gt;south" in page, "<b>south" in page) == (1, 1, 0)
    assert clinic.predict(png("red"), snapshot="live").json()["calibration"] == "none"


def test_an_export_answers_as_the_network_does_and_seals_the_snapshot(clinic, tmp_path):
    snapshot(clinic, "export", "v1", "--out", tmp_path / "v1")
    images = [*sorted(clinic.test.glob("*/*"))[::3], noise(), png("white"), png((0, 0, 0))]
    at_home = assert_alike(clinic, tmp_path / "v1", images)
    assert {each.decision for each in at_home} == {"sure", "unsure", "unknown"}

    predict = "predict", images[0], "--snapshot", tmp_path / "v1", "--url", "http://127.0.0.1:1"
    assert json.loads(run(*predict, "--json").stdout)["snapshot"] == "v1"
    again = snapshot(clinic, "validate", "v1", "--miss", 0.2)
    assert (again["digest"], again["overall"]) == (
        clinic.report["digest"],
        clinic.report["overall"],
    )
    assert "exists" in refusal(command(clinic, "snapshot", "export", "v1", "--out", tmp_path))
    head = tmp_path / "v1" / "head.json"
    head.write_text(head.read_text().replace("green", "greet"))
    assert "damaged" in refusal(run(*predict))


def test_a_snapshot_that_was_calibrated_on_images_is_exported_without_them(clinic, tmp_path):
    data = shade_folder(tmp_path / "labelled", NAMES, 150, 9)
    files = enumerate(sorted(data.glob("*/*")))
    rows = [f"{file.relative_to(data)},{file.parent.name},p{n // 2}" for n, file in files]
    (data / "labels.csv").write_text("\n".join(["file,label,patient", *rows]))
    assert command(clinic, "calibrate", "--data", data).returncode == 0
    snapshot(clinic, "create", "plain")
    snapshot(clinic, "export", "plain", "--out", tmp_path / "plain")
    head = (tmp_path / "plain" / "head.json").read_text()
    assert "receipts" not in head
    of_images = json.loads(head)["calibration"]
    of_cases = of_images["cases"]["1"]
    assert of_cases["appearance"] is None
    assert of_cases["least_familiarity"] <= of_images["least_familiarity"]
    assert_alike(clinic, tmp_path / "plain", sorted((clinic.folder / "north").glob("*/*"))[::6])


def test_every_site_must_agree_and_two_snapshots_are_compared(network, tmp_path):
    sites = start(network, {"north": 100, "south": 100})
    snapshot(network, "create", "v1")
    assert "have not: north, south" in refusal(command(network, "snapshot", "validate", "v1"))
    for name, site in sites.items():
        site.stop()
        share = "members" if name == "north" else "users"
        sites[name] = ridge_site(network, name, "--hold-out", 0.4, "--share-with", share)
    wait_for(lambda: network.predict(png("red"), snapshot="v1").json().get("answered") == 2)
    export = command(network, "snapshot", "export", "v1", "--out", tmp_path / "v1")
    assert "have not: north;" in refusal(export)
    assert not (tmp_path / "v1").exists()
    first = snapshot(network, "validate", "v1")

    # Blue images that are filed as red make the next version worse.
    for file in colour_folder(tmp_path / "more", ["blue"], 400).glob("*/*"):
        file.rename(network.folder / "north" / "red" / f"new-{file.name}")
    sites["north"].process.send_signal(signal.SIGHUP)
    wait_for(lambda: "north has another model" in snapshot(network, "show", "v1")["differences"])
    snapshot(network, "create", "v2")
    comparison = snapshot(network, "validate", "v2", "--against", "v1")["comparison"]
    assert comparison["overall"]["images"] == first["overall"]["images"]
    assert comparison["overall"]["rival"]["accuracy"] == first["overall"]["accuracy"]
    assert comparison["overall"]["gain"]["accuracy_interval"][1] < 0
    assert "Points gained over 'v1'" in command(network, "snapshot", "show", "v2").stdout
    assert not any("Traceback" in service.log for service in network.services)


def test_a_private_site_pays_once_for_noisy_counts(network):
    start(network, {"north": 300}, "--share-with", "members", "--epsilon", 8)
    shade_folder(network.folder / "south", NAMES, 100, 5)
    ridge_site(network, "south", "--share-with", "members")
    network.wait_until_ready(2)
    snapshot(network, "create", "v1")
    first, again = (snapshot(network, "validate", "v1")["sites"]["north"] for _ in range(2))
    assert (first["counts_epsilon"], first) == (8, again)
    assert first["accuracy"] == pytest.approx(0.9, abs=0.15)
    stored = [json.loads(file.read_text()) for file in network.state.glob("validations/*/*/*.json")]
    assert len(stored) == 3
    assert all(np.any(np.mod(table, 1)) for each in stored for table in each["tables"].values())

    other = snapshot(network, "validate", "v1", "--miss", 0.3)
    assert "budget" in other["sites"]["north"]["absent"]
    assert other["overall"]["images"] == other["sites"]["south"]["images"]
    spends = read_spends(network.state / "ledgers" / "site.json")
    assert [(each.purpose, each.epsilon) for each in spends] == [("fit", 8), ("validation", 8)]
    assert network.clients()["north"]["epsilon_spent"] == 8

    model = network.state / "models" / spends[0].model
    options = "--share-with", "members", "--state", network.state, "--html", network.folder / "page"
    assert run("audit", "--model", model, *options).returncode == 0
    page = (network.folder / "page").read_text()
    for words in "ε = 8 and", "<b>one image</b>", "a validation", "cannot be taken back":
        assert words in page
    assert "role analyst" not in page


def test_a_patient_is_one_however_their_id_is_spelt(network):
    network.aggregator("--encoder", colour_encoder(network.folder / "encoder").path)
    network.gateway("--allow-rules")
    data = colour_folder(network.folder / "north", ["red", "green"], 450)
    rows = [
        f"{file.relative_to(data)},{file.parent.name},{['AB', 'ab', 'Ab'][n % 3]}{n // 3}"
        for n, file in enumerate(sorted(data.glob("*/*")))
    ]
    (data / "labels.csv").write_text("\n".join(["file,label,patient", *rows]))
    ridge_site(network, "north", "--epsilon", 50, "--hold-out", 0.5, "--share-with", "members")
    network.wait_until_ready(1)
    snapshot(network, "create", "v1")
    assert snapshot(network, "validate", "v1")["overall"]["images"] == pytest.approx(150, abs=30)


def test_a_flag_that_can_clear_nothing_says_so_and_leaves_the_labels(network):
    encoder = colour_encoder(network.folder / "encoder").path
    network.aggregator("--encoder", encoder, "--normal", "green")
    network.gateway("--allow-rules")
    data = colour_folder(network.folder / "north", ["red", "green"], 300)
    for file in sorted(data.glob("green/*"))[:8]:
        file.rename(data / "red" / f"green-{file.name}")
    ridge_site(network, "north", "--hold-out", 0.5, "--share-with", "members")
    network.wait_until_ready(1)
    snapshot(network, "create", "v1")
    for _ in "as it calibrates", "and once it is sealed":
        validate = command(network, "snapshot", "validate", "v1", "--miss", 0.001)
        assert "none is cleared" in validate.stdout
        snapshot(network, "promote", "v1")
    (answer,) = network.predict(min(data.glob("green/*")).read_bytes()).json()["predictions"]
    assert (answer["flagged"], answer["label"]) == (True, "green")
