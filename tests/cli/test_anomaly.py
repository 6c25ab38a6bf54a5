"""An anomaly task of two sites that have good parts alone, through real processes."""

import base64

import numpy as np
import pytest

import coinfer
from coinfer.images.decoding import encode_png
from tests.encoders import colour_encoder, patch_encoder
from tests.network import Network, refusal, run, wait_for
from tests.parts import part, write_parts
from tests.scans import dicom

pytestmark = pytest.mark.slow


def png(seed, scratched=False, **size):
    return encode_png(part(10**6 + seed, scratched, **size)[0])


def calibration(network):
    return network.http.get("/v1/calibration").json()


def settled(network, *names):
    wait_for(lambda: network.ready() == set(names) and calibration(network)["state"] == "current")
    return calibration(network)["threshold"]


def site(network, name, data):
    return network.client("--data", data, "--name", name, "--recipe", "patches", "--hold-out", 0)


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("anomaly")) as network:
        folder = network.folder
        network.aggregator("--kind", "anomaly", "--encoder", patch_encoder(folder / "e").path)
        network.gateway("--allow-rules", "--allow-votes")
        site(network, "north", write_parts(folder / "north", 20) / "good")
        network.south = site(network, "south", write_parts(folder / "south", 20, seed=1))
        network.wait_until_ready(2)
        network.before = network.predict(png(0), png(0, True)).json()["predictions"]
        data = write_parts(folder / "labelled", 60, seed=2)
        done = run("calibrate", "--url", network.url, "--data", data, cwd=folder)
        assert done.returncode == 0, done.stderr
        assert "as at most 5% of good parts are" in done.stdout
        wait_for(lambda: calibration(network)["kept"])
        settled(network, "north", "south")
        yield network


def test_before_a_calibration_there_is_a_score_and_everything_is_flagged(plant):
    good, bad = plant.before
    assert (good["anomaly"] < bad["anomaly"], good["flagged"], bad["flagged"]) == (True,) * 3


@pytest.mark.parametrize("local", [False, True])
def test_a_blank_frame_is_flagged_though_each_patch_looks_good(plant, local):
    network, blank = coinfer.connect(plant.url), np.full((32, 56, 3), 140, np.uint8)
    alone = network.predict(blank, local=local)
    assert alone.anomaly < calibration(plant)["threshold"]
    assert (alone.flagged, alone.label) == (True, "anomalous")
    case = network.predict_cases({"part": [png(0), blank]}, local=local)["part"]
    assert (case.flagged, case.image) == (True, 1)


@pytest.mark.parametrize("local", [False, True])
def test_good_parts_alone_find_defects_with_few_false_alarms(plant, local):
    images = [png(n) for n in range(100)] + [png(n, True) for n in range(20)]
    answers = coinfer.connect(plant.url).predict(images, local=local)
    assert sum(each.flagged for each in answers[:100]) <= 10
    assert {(each.flagged, each.label, each.decision) for each in answers[100:]} == {
        (True, "anomalous", "unsure")
    }


@pytest.mark.parametrize("size", [(56, 32), (32, 200)])
def test_the_heat_map_covers_the_image_and_is_hot_on_the_defect(plant, size):
    pixels, mask = part(5, True, size)
    bad, good = coinfer.connect(plant.url).predict([pixels, png(1, size=size)], heatmap=True)
    heat = np.array(bad.heatmap)
    assert heat.shape == (size[1] // 4, size[0] // 4)
    assert (heat[mask[2::4, 2::4]].mean() > 0.9, np.mean(good.heatmap) < 0.1) == (True, True)
    assert 0 <= heat.min() < heat.max() <= 1


def test_cases_frames_and_the_open_inference_protocol(plant):
    film = dicom(np.stack([part(n, n == 2)[0][..., 0] for n in range(4)]))
    cases = coinfer.connect(plant.url).predict_cases({"A": [png(1), film]}, heatmap=True)
    assert (cases["A"].image, cases["A"].frame, cases["A"].flagged) == (1, 2, True)
    (direct,) = plant.predict(film, heatmap=True).json()["predictions"]
    assert (direct["frame"], direct["heatmap"]) == (2, cases["A"].heatmap)
    pixels = part(2, True)[0]
    inputs = [
        {
            "name": "pixels",
            "datatype": "UINT8",
            "shape": [1, *pixels.shape],
            "data": pixels.ravel().tolist(),
        },
        {
            "name": "image",
            "datatype": "BYTES",
            "shape": [1],
            "data": [base64.b64encode(film).decode()],
        },
    ]
    for each in inputs:
        reply = plant.http.post("/v2/models/coinfer/infer", json={"inputs": [each]}).json()
        outputs = {output["name"]: output["data"] for output in reply["outputs"]}
        assert outputs["anomaly"] == pytest.approx([direct["anomaly"]])


def test_an_explanation_gives_weights_and_no_site_calls_a_defect_good(plant):
    (plant.folder / "scratched.png").write_bytes(png(0, True))
    done = run("predict", "--url", plant.url, "scratched.png", "--explain", cwd=plant.folder)
    *_, headers, _, north, south = (line.split() for line in done.stdout.splitlines())
    assert headers == ["file", "client", "weight"]
    assert float(north[2][:-1]) + float(south[2][:-1]) == pytest.approx(100)
    votes = coinfer.connect(plant.url).predict(png(0, True), explain=True).votes
    assert [(vote.label, vote.confidence) for vote in votes] == [(None, None)] * 2


def test_what_does_not_fit_is_refused(plant):
    strip = plant.predict(encode_png(np.zeros((32, 4000), np.uint8)))
    assert (strip.status_code, "tiles, over the limit" in strip.text) == (413, True)
    whole = colour_encoder(plant.folder / "whole").path
    assert "encoder --kind anomaly" in refusal(
        run("aggregator", "--kind", "anomaly", "--encoder", whole)
    )
    client = plant.client("--data", plant.folder / "south", "--recipe", "ridge", "--epsilon", "inf")
    client.wait_for_log("only --recipe patches")
    client.kill()


def test_a_site_whose_bank_has_defects_is_held_back(plant):
    data = plant.folder / "careless"
    (data / "good").mkdir(parents=True)
    for seed in range(60):
        # Every patch that there can be in a grey image.
        patches = np.random.default_rng(seed).uniform(0, 255, (8, 8)).repeat(4, 0).repeat(4, 1)
        dithered = patches + np.tile(np.arange(16).reshape(4, 4) / 16, (8, 8))
        (data / f"good/{seed}.png").write_bytes(encode_png(dithered.astype(np.uint8)))
    careless = site(plant, "careless", data)
    wait_for(lambda: plant.clients().get("careless", {}).get("state") in ("ready", "suspended"))
    reason = plant.clients()["careless"]["reason"]
    careless.kill()
    assert "made-up defect" in reason


def test_a_snapshot_answers_and_no_leave_raises_the_threshold(plant):
    for step in ("create", "promote"):
        assert run("snapshot", step, "v1", "--url", plant.url).returncode == 0
    images = [png(n, n < 5) for n in range(40)]
    frozen = plant.predict(*images).json()
    assert run("snapshot", "promote", "live", "--url", plant.url).returncode == 0
    assert (frozen["snapshot"], frozen["predictions"]) == (
        "v1",
        plant.predict(*images).json()["predictions"],
    )
    thresholds = [settled(plant, "north", "south")]
    west = site(plant, "west", write_parts(plant.folder / "west", 40, seed=3))
    thresholds.append(settled(plant, "north", "south", "west"))
    before = plant.predict(*images).json()["predictions"]
    for leaver, rest in [(west, ["north", "south"]), (plant.south, ["north"])]:
        leaver.kill()
        thresholds.append(settled(plant, *rest))
    assert thresholds == sorted(thresholds, reverse=True)
    for was, now in zip(before, plant.predict(*images).json()["predictions"], strict=True):
        assert (now["anomaly"] >= was["anomaly"], now["flagged"] >= was["flagged"]) == (True, True)


def test_a_part_with_a_plain_tile_is_not_blank_after_a_leave(tmp_path):
    def drilled(seed):
        pixels = part(seed)[0]
        pixels[4:28, 4:20] = np.random.default_rng(seed).integers(80)
        return encode_png(pixels)

    for start, name in enumerate(["north", "south", "labelled"]):
        (tmp_path / name / "good").mkdir(parents=True)
        for seed in range(100 * start, 100 * start + 30):
            (tmp_path / name / f"good/{seed}.png").write_bytes(drilled(seed))
    with Network(tmp_path) as network:
        network.aggregator("--kind", "anomaly", "--encoder", patch_encoder(tmp_path / "e").path)
        network.gateway("--allow-rules")
        _, south = (site(network, name, tmp_path / name) for name in ("north", "south"))
        network.wait_until_ready(2)
        run("calibrate", "--url", network.url, "--data", tmp_path / "labelled").check_returncode()
        wait_for(lambda: calibration(network)["kept"])
        south.kill()
        settled(network, "north")
        answers = network.predict(*map(drilled, range(500, 540))).json()["predictions"]
        assert sum(each["flagged"] for each in answers) < 20


@pytest.mark.parametrize(
    ("good", "news"),
    [
        (100, "Calibrated on 20 held-out images"),
        (50, "hold out 10 of 50, so about 100 would do. Run `coinfer calibrate --data DIR` on 19 "),
    ],
)
def test_up_calibrates_on_all_held_out_parts_or_says_how_many_it_needs(tmp_path, good, news):
    data, encoder = write_parts(tmp_path / "parts", good), patch_encoder(tmp_path / "e").path
    flags = "--data", data, "--encoder", encoder, "--recipe", "patches", "--clients", 2
    with Network(tmp_path) as network:
        up = network.start("up", *flags, "--port", 0)
        up.wait_for_log("Ctrl-C")
        assert news in up.log
