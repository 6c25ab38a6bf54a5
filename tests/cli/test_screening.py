"""A flag, and sites that join a calibrated network of ridge, as real processes."""

import csv
import io
import json

import pytest

import coinfer
from coinfer.accounts.usage import count_usage
from tests.colours import colour_folder, png, shade_folder
from tests.encoders import colour_encoder
from tests.network import Network, refusal, run, wait_for

pytestmark = pytest.mark.slow
NAMES = ["red", "green", "blue"]


def site(network, name, data, *flags):
    recipe = "--recipe", "ridge", "--epsilon", "inf", "--hold-out", 0
    return network.client("--name", name, "--data", data, *recipe, *flags)


def command(network, *arguments):
    return run(*arguments, "--url", network.url, cwd=network.folder)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("screening")) as network:
        folder = network.folder
        network.aggregator(
            "--encoder", colour_encoder(folder / "encoder").path, "--normal", "green"
        )
        network.gateway("--allow-rules", "--access-log", folder / "access")
        site(
            network,
            "north",
            shade_folder(folder / "north", NAMES, 100),
            "--record",
            folder / "record",
        )
        network.wait_until_ready(1)
        result = command(network, "calibrate", "--data", shade_folder(folder / "new", NAMES, 60, 1))
        assert "keep these images' features" in result.stdout, result.stderr
        assert "The flag finds 95." in result.stdout
        yield network


def test_every_output_leads_with_the_flag(clinic, tmp_path):
    with coinfer.connect(clinic.url) as connection:
        assert [p.flagged for p in connection.predict([png("green"), png("red")])] == [False, True]
    assert '"flagged":true' in (clinic.folder / "access").read_text().splitlines()[-1]
    (tmp_path / "1.png").write_bytes(png("red"))
    assert command(clinic, "predict", tmp_path).stdout.split()[:2] == ["file", "flag"]
    (row,) = csv.DictReader(io.StringIO(command(clinic, "predict", tmp_path, "--csv").stdout))
    assert row["flagged"] == "true"
    tensor = {"name": "pixels", "datatype": "UINT8", "shape": [1, 1, 1, 3], "data": [0, 255, 0]}
    outputs = clinic.http.post("/v2/models/coinfer/infer", json={"inputs": [tensor]}).json()[
        "outputs"
    ]
    assert (outputs[-1]["name"], outputs[-1]["data"]) == ("flagged", [False])


def test_evaluate_leads_with_what_was_missed_and_has_a_row_for_each_site(clinic, tmp_path):
    data = shade_folder(tmp_path / "data", NAMES, 100, 2)
    rows = [
        f"{file.relative_to(data)},{file.parent.name},{'<b>east' if n % 2 else 'west'},{n // 2}"
        for n, file in enumerate(sorted(data.glob("*/*")))
    ]
    (data / "labels.csv").write_text("\n".join(["file,label,site,patient", *rows]))
    report = json.loads(command(clinic, "evaluate", "--data", data, "--json").stdout)
    assert (report["missed"] < 0.1, report["cleared"] > 0.5) == (True, True)
    assert (
        sum(row["abnormal_images"] for row in report["sites"].values()) == report["abnormal_images"]
    )
    assert report["models"] == {"north": clinic.clients()["north"]["model_id"]}
    shown = command(clinic, "evaluate", "--data", data, "--html", tmp_path / "page.html").stdout
    assert [line.split(":")[0] for line in shown.splitlines()[2:5]] == [
        "Missed",
        "Cleared",
        "Wrong and sure",
    ]
    page = (tmp_path / "page.html").read_text()
    assert ("&lt;b&gt;east" in page, "data:image" in page) == (True, False)


def test_a_site_with_swapped_labels_is_told_and_is_heard_only_if_admitted(clinic):
    data = colour_folder(clinic.folder / "swapped", ["red", "blue"], 300)
    for old, new in [("red", "other"), ("blue", "red"), ("other", "blue")]:
        (data / old).rename(data / new)
    with clinic.under_load(png("red"), 1) as replies:
        swapped = site(clinic, "swapped", data)
        for told in (swapped, clinic.services[0]):
            told.wait_for_log("for each other")
        site(clinic, "honest", shade_folder(clinic.folder / "honest", NAMES, 50, 3))
        clinic.wait_until_ready(2)
    assert {reply.json()["predictions"][0]["label"] for reply in replies} == {"red"}
    wait_for(lambda: clinic.predict(png("red")).json()["calibration"] == "current")
    assert "swapped: screening holds it back" in command(clinic, "clients").stdout
    wait_for(lambda: "(calibration)" in str(count_usage([clinic.folder / "record"], ["user"])))

    assert "no client 'nobody'" in refusal(command(clinic, "admit", "nobody"))
    assert command(clinic, "admit", "swapped").returncode == 0
    clinic.wait_until_ready(3)
    assert command(clinic, "admit", "swapped", "--undo").returncode == 0
    clinic.wait_until_ready(2)
    assert not any("Traceback" in service.log for service in clinic.services)
