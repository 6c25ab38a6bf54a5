"""A multi-label task whose sites label different findings, through real processes."""

import base64
import json

import numpy as np
import pytest

import coinfer
from tests.encoders import colour_encoder
from tests.findings import FINDINGS, findings_sheet, picture
from tests.network import Network, refusal, run, wait_for

pytestmark = pytest.mark.slow
RIDGE = "--recipe", "ridge", "--epsilon", "inf"


def calibration(network):
    return network.http.get("/v1/calibration").json()


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("findings")) as network:
        folder = network.folder
        network.aggregator("--kind", "multi-label", "--encoder", colour_encoder(folder / "e").path)
        network.gateway("--allow-rules", "--allow-votes", "--access-log", folder / "access.log")
        for seed, (name, own) in enumerate([("north", FINDINGS), ("south", FINDINGS[1:])]):
            data = findings_sheet(folder / name, 60, seed, own)
            setattr(network, name, network.client("--data", data, "--name", name, *RIDGE))
        network.wait_until_ready(2)
        network.before = network.predict(picture("red")).json()
        data = findings_sheet(folder / "labelled", 100, 9)
        done = run("calibrate", "--url", network.url, "--data", data, cwd=folder)
        assert done.returncode == 0, done.stderr
        network.printed = done.stdout
        wait_for(
            lambda: calibration(network)["state"] == "current" and calibration(network)["kept"]
        )
        yield network


def decisions(prediction):
    return {name: each["decision"] for name, each in prediction["findings"].items()}


def test_nothing_is_absent_before_a_calibration(clinic):
    (prediction,) = clinic.before["predictions"]
    assert decisions(prediction) == dict.fromkeys(FINDINGS, "unsure")
    assert (prediction["label"], prediction["flagged"]) == ("red", True)
    assert prediction["decision"] == "uncalibrated"


def test_each_finding_has_its_own_decision(clinic):
    both, none = clinic.predict(picture("red", "blue"), picture()).json()["predictions"]
    assert decisions(both) == {"red": "present", "blue": "present", "green": "absent"}
    assert (both["flagged"], both["decision"], set(both["candidates"])) == (
        True,
        "sure",
        {"red", "blue"},
    )
    assert both["findings"]["red"]["probability"] > 0.9 > 0.1 > both["probabilities"]["green"]
    assert (none["label"], none["flagged"], none["decision"]) == ("no finding", False, "sure")
    assert "Cases of 2 images have their own calibration, from 100" in clinic.printed
    assert clinic.clients()["south"]["labels"] == ["green", "red"]


def test_a_case_names_the_image_behind_each_finding_and_no_log_has_its_id(clinic):
    images = [picture(), picture("green"), picture(), picture("red")]
    cases = [7, "Ada Ng", 7, "Ada Ng"]
    body = {"images": [base64.b64encode(each).decode() for each in images], "cases": cases}
    reply = clinic.http.post("/v1/predict", json=body).json()
    assert [each["case"] for each in reply["predictions"]] == list(map(str, cases))
    ill, well = reply["cases"]["Ada Ng"], reply["cases"]["7"]
    assert decisions(ill) == {"red": "present", "green": "present", "blue": "absent"}
    assert (ill["findings"]["green"]["image"], ill["findings"]["red"]["image"]) == (1, 3)
    assert ill["image"] == ill["findings"][ill["label"]]["image"]
    assert (ill["flagged"], well["flagged"]) == (True, False)
    log = (clinic.folder / "access.log").read_text()
    assert [case["flagged"] for case in json.loads(log.splitlines()[-1])["cases"]] == [False, True]
    assert not any("Ada" in text for text in [log, *(each.log for each in clinic.services)])


def test_cases_that_would_be_ignored_are_refused(clinic):
    body = {"images": [base64.b64encode(picture()).decode()]}
    for query, more in [("?cases=a", {}), ("", {"case_sizes": [9]})]:
        assert (
            "`cases`" in clinic.http.post(f"/v1/predict{query}", json=body | more).json()["error"]
        )


def test_a_case_may_be_larger_than_a_request(clinic):
    images = [picture()] * 300
    images[211] = picture("blue")
    cases = coinfer.connect(clinic.url).predict_cases({("a", 1): images, 2: images[:3]}, top_k=1)
    large = cases["a", 1]
    assert (large.case, large.image, large.label, large.flagged) == (("a", 1), 211, "blue", True)
    # No calibration is of cases of this size, so it vouches for absence alone.
    assert [f.decision for f in large.findings.values()] == ["unsure", "absent", "absent"]
    assert (large.findings["blue"].image, list(large.probabilities)) == (211, ["blue"])
    assert cases[2].flagged is False


def test_the_open_inference_protocol_gives_each_findings_decision(clinic):
    data = [base64.b64encode(picture("green")).decode()]
    body = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": data}]}
    reply = clinic.http.post("/v2/models/coinfer/infer", json=body).json()
    outputs = {each["name"]: each["data"] for each in reply["outputs"]}
    assert outputs["classes"] == list(FINDINGS)
    assert outputs["findings"] == ["absent", "present", "absent"]
    assert np.argmax(outputs["probabilities"]) == 1
    described = clinic.http.get("/v2/models/coinfer").json()["outputs"]
    assert {each["name"] for each in described} == outputs.keys()


def test_what_cannot_give_findings_says_so(clinic):
    data = clinic.folder / "north"
    client = clinic.client("--data", "digits", "--name", "turns")
    client.wait_for_log("only --recipe ridge can give an image several findings")
    client.kill()
    assert "only --recipe ridge" in refusal(run("up", "--data", data, "--kind", "multi-label"))
    assert "multi-label" in refusal(run("fit", "--url", clinic.url, "--data", data))
    assert "findings" in clinic.predict(picture(), rule="average").json()["error"]


def test_a_site_with_swapped_columns_is_held_back(clinic):
    data = findings_sheet(clinic.folder / "west", 200, 3)
    sheet = data / "labels.csv"
    sheet.write_text(sheet.read_text().replace("blue,green,red", "blue,red,green"))
    west = clinic.client("--data", data, "--name", "west", *RIDGE)
    wait_for(lambda: clinic.clients().get("west", {}).get("state") in ("ready", "suspended"))
    assert "'green'" in clinic.clients()["west"]["reason"]
    west.kill()


def test_nothing_is_cleared_while_a_findings_only_site_is_away(clinic):
    clinic.north.kill()
    wait_for(lambda: clinic.ready() == {"south"} and calibration(clinic)["state"] == "current")
    reply = clinic.predict(picture("blue"), picture("red")).json()
    blue, red = reply["predictions"]
    assert (reply["missing_classes"], reply["calibration"]) == (["blue"], "current")
    assert (blue["flagged"], blue["decision"]) == (True, "unsure")
    assert decisions(red) == {"red": "present", "green": "absent"}
