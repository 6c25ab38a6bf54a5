import base64
import csv
import io
import json

import pytest

import coinfer
from coinfer.transport.addresses import free_port
from coinfer_cli.launcher.calibration import calibrate_itself
from coinfer_cli.remote import Remote
from coinfer_cli.terminal import missing_lines
from tests.colours import colour_model, noise, png, shade_folder
from tests.encoders import colour_encoder
from tests.network import Network, refusal, run, series, wait_for
from tests.safety.peers import FakeClient, declared

NAMES = ["red", "green", "blue"]
IMAGES = png("red"), png((128, 128, 0)), noise()
DECISIONS = ["sure", "unsure", "unknown"]


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    """Two aggregators that share no folder."""
    with Network(tmp_path_factory.mktemp("calibrated")) as network:
        network.aggregator()
        second = network.aggregator("--state", network.folder / "second", port=free_port())
        both = "--aggregator", f"{network.address},{second.address}"
        network.gateway("--allow-rules", *both)
        network.serve(colour_model(network.folder / "a", NAMES), *both)
        network.serve(colour_model(network.folder / "b", NAMES[1:]), *both)
        network.wait_until_ready(2)
        for aggregator in network.services[:2]:
            wait_for(lambda log=aggregator: log.log.count("serves the model") == 2)
        wait_for(lambda: network.services[2].log.count("following") == 2)
        before = network.predict(png("red")).json()
        assert before["calibration"] == "none"
        assert before["predictions"][0]["decision"] == "uncalibrated"
        assert before["predictions"][0]["candidates"] == ["red"]
        data = shade_folder(network.folder / "data", NAMES)
        result = run("calibrate", "--url", network.url, "--data", data, "--error", 0.02, "--json")
        assert json.loads(result.stdout)["aggregators"] == 2, result.stderr
        assert json.loads(result.stdout)["kept"] == ["answers"]
        yield network


def state(network):
    return network.http.get("/v1/calibration").json()


def test_every_output_has_the_decision_and_the_candidates(calibrated, tmp_path):
    for _ in range(2):
        reply = calibrated.predict(*IMAGES, top_k=1).json()
        assert [each["decision"] for each in reply["predictions"]] == DECISIONS
        assert reply["calibration"] == "current"
    candidates = [each["candidates"] for each in reply["predictions"]]
    assert (candidates[0], sorted(candidates[1])) == (["red"], ["green", "red"])
    metrics = series(f"{calibrated.url}/metrics")
    assert [metrics["coinfer_gateway_decisions_total", d] for d in DECISIONS] == [2, 2, 2]

    with coinfer.connect(calibrated.url) as connection:
        assert [(p.decision, p.candidates) for p in connection.predict(IMAGES)] == [
            *zip(DECISIONS, candidates, strict=True)
        ]
        assert connection.predict(IMAGES[0], rule="blend").decision == "uncalibrated"

    data = [base64.b64encode(image).decode() for image in IMAGES]
    inputs = [{"name": "image", "datatype": "BYTES", "shape": [3], "data": data}]
    inferred = calibrated.http.post("/v2/models/coinfer/infer", json={"inputs": inputs}).json()
    outputs = {tensor["name"]: tensor["data"] for tensor in inferred["outputs"]}
    assert outputs["decision"] == DECISIONS
    assert list(map(json.loads, outputs["candidates"])) == candidates

    for row, image in enumerate(IMAGES):
        (tmp_path / f"{row}.png").write_bytes(image)
    sheet = run("predict", tmp_path, "--csv", "--url", calibrated.url).stdout
    rows = list(csv.DictReader(io.StringIO(sheet)))
    assert [row["decision"] for row in rows] == DECISIONS
    assert rows[1]["candidates"] == "; ".join(candidates[1])


@pytest.mark.slow
def test_evaluate_finds_the_promised_coverage_on_other_images(calibrated, tmp_path):
    data = shade_folder(tmp_path, NAMES, 100, seed=1)
    report = json.loads(run("evaluate", "--url", calibrated.url, "--data", data, "--json").stdout)
    assert report["coverage"] >= 0.95 > report["accuracy"]["auto"]
    assert report["sure_accuracy"] > report["accuracy"]["auto"]
    assert report["decisions"]["unknown"] <= 0.05


@pytest.mark.slow
def test_evaluate_warns_of_the_calibrations_own_images_wherever_they_lie(
    calibrated, tmp_path, request
):
    def warnings():
        flags = "--url", calibrated.url, "--data", ".", "--json"
        same_user = {"XDG_STATE_HOME": str(request.getfixturevalue("_state"))}
        result = run("evaluate", *flags, cwd=tmp_path, **same_user)
        return [each for each in json.loads(result.stdout)["warnings"] if "to calibrate" in each]

    (folder := tmp_path / "red").mkdir()
    (folder / "new.png").write_bytes(noise())
    assert not warnings()
    (folder / "copy.png").write_bytes((calibrated.folder / "data/red/0-0.png").read_bytes())
    assert warnings()[0].startswith("1 of 2 images were used to calibrate")


def test_too_few_images_leave_the_calibration_as_it_is(calibrated):
    flags = "--url", calibrated.url, "--data", calibrated.folder / "data", "--error", 0.005
    result = run("calibrate", *flags)
    assert result.returncode == 2
    assert "at least 199 images" in result.stderr
    assert state(calibrated).items() >= {"state": "current", "error": 0.02, "images": 111}.items()
    assert "--error must be" in refusal(run("calibrate", *flags[:-1], 5))


def test_a_leave_is_followed_at_every_replica_and_every_output_names_it(calibrated):
    calibrated.services[-2].kill()
    for aggregator in calibrated.services[:2]:
        aggregator.wait_for_log("fitted the calibration again, for 1 clients")
    wait_for(
        lambda: state(calibrated)["missing_clients"] and state(calibrated)["state"] == "current"
    )
    assert len({calibrated.predict(png("green"), png("red")).text for _ in range(4)}) == 1
    missing = {"missing_clients": ["a"], "missing_classes": ["red"]}
    reply = calibrated.predict(png("green"), png("red")).json()
    assert [each["decision"] == "sure" for each in reply["predictions"]] == [True, False]
    for shown in (reply, state(calibrated), calibrated.http.get("/v1/clients").json()):
        assert shown.items() >= missing.items()
    with coinfer.connect(calibrated.url) as connection:
        assert connection.predict(png("green")).missing_classes == ["red"]
    assert run("clients", "--url", calibrated.url).stdout.splitlines()[-2:] == missing_lines(
        missing
    )
    metrics = series(f"{calibrated.url}/metrics")
    assert metrics["coinfer_gateway_calibration_stale",] == 0
    assert metrics["coinfer_gateway_missing_clients", "a"] == 1
    assert metrics["coinfer_gateway_missing_classes", "red"] == 1
    assert run("calibrate", "--url", calibrated.url, "--remove").returncode == 0
    reply = calibrated.predict(png("red")).json()
    assert (reply["calibration"], reply["missing_clients"]) == ("none", [])
    assert not list(calibrated.folder.rglob("set.safetensors"))


@pytest.mark.slow
def test_a_cap_a_defence_and_an_alias_each_leave_no_wrong_calibration(network, tmp_path):
    (listed := tmp_path / "classes.txt").write_text("warm,red,yellow\ncold,green,blue\n")
    network.aggregator("--classes", listed)
    network.gateway("--allow-rules")
    model = colour_model(tmp_path / "a", [*NAMES, "yellow"])
    site = network.serve(model)
    network.serve(colour_model(tmp_path / "b", NAMES), "--max-queries", 70)
    network.wait_until_ready(2)
    flags = "--url", network.url, "--data", shade_folder(tmp_path / "data", NAMES), "--json"
    result = run("calibrate", *flags)
    # Only the images that everyone answered count.
    assert json.loads(result.stdout).items() >= {"clients": ["a", "b"], "images": 60}.items()
    assert "only 60 of the 111 images" in result.stderr
    network.services[-1].stop()
    network.serve(tmp_path / "b")
    wait_for(lambda: state(network)["state"] == "current")

    listed.write_text("warm,red\ncold,green,blue,yellow\n")
    wait_for(lambda: state(network)["state"] == "stale")
    listed.write_text("warm,red,yellow\ncold,green,blue\n")
    wait_for(lambda: state(network)["state"] == "current")

    site.stop()
    network.serve(model, "--label-only")
    wait_for(lambda: "another defence" in state(network)["reason"])
    assert network.predict(png("red")).json()["predictions"][0]["decision"] != "sure"


def test_a_network_that_holds_nothing_out_starts_uncalibrated(colours, tmp_path):
    data = str(shade_folder(tmp_path / "data", NAMES, 1))
    news = calibrate_itself(Remote(url=colours.url), data, tmp_path, tmp_path, lambda done: None)
    assert news.startswith("Not calibrated: the clients hold out no image")


@pytest.mark.slow
def test_a_site_calibrates_on_features_alone_in_the_classes_of_the_list(network, tmp_path):
    (listed := tmp_path / "classes.txt").write_text("Crimson,red\ngreen\nblue\n")
    network.aggregator("--encoder", colour_encoder(tmp_path / "encoder").path, "--classes", listed)
    network.gateway("--allow-rules")
    own = shade_folder(tmp_path / "own", [*NAMES, "white"], 60)
    network.client("--data", own, "--name", "site", "--recipe", "ridge", "--epsilon", "inf")
    network.serve(colour_model(tmp_path / "pixels", NAMES))
    network.wait_until_ready(2)
    flags = "--url", network.url, "--data", own, "--local", "--json"
    cache = {"XDG_CACHE_HOME": str(tmp_path)}
    result = run("calibrate", *flags, "--state", network.state, **cache)
    assert json.loads(result.stdout)["clients"] == ["site"], result.stderr
    assert "held out" in result.stderr
    assert "that no client holds ('white')" in result.stderr
    report = json.loads(run("evaluate", *flags, **cache).stdout)
    assert report["calibration"] == "current"
    assert report["per_class"]["Crimson"]["sensitivity"] > 0.7
    assert network.services[-1].metrics["coinfer_client_batch_images_sum",] == 0
    assert "pixels is new; it was made with --local" in state(network)["reason"]


@pytest.mark.slow
def test_a_client_that_is_late_is_calibrated_for_without_asking_anyone(network, tmp_path):
    network.aggregator("--enough", 2, "--deadline", 60), network.gateway("--allow-rules")
    sites = [network.serve(colour_model(tmp_path / name, NAMES)) for name in "ab"]
    network.wait_until_ready(2)
    with FakeClient() as late:
        assert late.join(network.address, declared("late")) is None
        network.wait_until_ready(3)
        data = shade_folder(tmp_path / "data", NAMES)
        assert run("calibrate", "--url", network.url, "--data", data, cwd=tmp_path).returncode == 0
        late.reply = lambda images: None
        wait_for(lambda: network.predict(png("red")).json()["predictions"][0]["decision"] == "sure")
        assert network.predict(png("red")).json()["missing_clients"] == ["late"]
    assert not any("(calibration)" in site.log for site in sites)
