"""`predict` and `evaluate` on an anomaly task, through real processes."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import coinfer
from coinfer.images.decoding import encode_png
from tests.encoders import patch_encoder
from tests.network import Network, refusal, run, wait_for
from tests.parts import SIZE, part, write_parts

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def factory(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("anomaly")) as network:
        folder = network.folder
        network.aggregator("--kind", "anomaly", "--encoder", patch_encoder(folder / "e").path)
        network.gateway("--allow-rules")
        network.client("--data", write_parts(folder / "site"), "--recipe", "patches")
        network.wait_until_ready(1)
        sdk = network.sdk = coinfer.connect(network.url)
        network.parts = write_parts(folder / "parts", good=6, bad=4, seed=1, masks=True)
        network.before = sdk.evaluate(network.parts, state=folder, html=folder / "before.html")
        sdk.calibrate(write_parts(folder / "good", good=30, seed=2), state=folder)
        wait_for(lambda: network.http.get("/v1/calibration").json()["state"] == "current")
        yield network


def command(factory, name, *flags):
    cache = str(factory.folder / "cache")
    return run(name, "--url", factory.url, *flags, cwd=factory.folder, XDG_CACHE_HOME=cache)


def parquet(path, scratches):
    """Two images of each lot, the second of which may be scratched."""
    rows = []
    for lot, has_scratch in enumerate(scratches):
        for number, is_bad in enumerate([False, has_scratch]):
            pixels, mask = part(500 + 2 * lot + number, is_bad)
            rows.append(
                {
                    "image": encode_png(pixels),
                    "mask": encode_png(255 * mask.astype(np.uint8)) if is_bad else None,
                    "label": "scratch" if is_bad else "good",
                    "lot": f"L{lot}",
                    "site": "AB"[lot % 2],
                }
            )
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def tint(path):
    """[height, width]; how far a map has moved a grey part from grey."""
    return np.ptp(np.asarray(Image.open(path)).astype(int), axis=2)


def test_predict_leads_with_the_flag_and_draws_where_the_defect_is(factory):
    files = "parts/good/good-000.png", "parts/bad/bad-000.png"
    done = command(factory, "predict", *files, "--heatmaps", "maps", "--local")
    headers, *_, good, bad = (line.split() for line in done.stdout.splitlines())
    assert headers[:3] == ["file", "flag", "anomaly"]
    assert (good[1], bad[1]) == ("clear", "flagged")
    assert float(good[2]) < float(bad[2])
    assert bad[-1] == "maps/bad_bad-000.heatmap.png"
    calm, hot = tint(factory.folder / good[-1]), tint(factory.folder / bad[-1])
    assert hot.shape[::-1] == (5 * SIZE[0], 5 * SIZE[1])
    assert hot[2::5, 2::5][part(10_000, scratched=True)[1]].mean() > 10 * calm.mean()


def test_a_cases_map_is_over_the_image_that_drove_it(factory):
    table = parquet(factory.folder / "today.parquet", [False, True])
    done = command(factory, "predict", "--cases", table, "--heatmaps", "lots", "--csv")
    _, bad = csv.DictReader(io.StringIO(done.stdout.removeprefix("\ufeff")))
    assert list(bad)[3:5] == ["flagged", "anomaly"]
    assert (bad["flagged"], bad["heatmap_file"]) == ("true", "lots/today.parquet_row_3.heatmap.png")
    drawn = np.asarray(Image.open(factory.folder / bad["heatmap_file"]))[2::5, 2::5]
    assert (drawn == part(503, scratched=True)[0]).all(2).mean() > 0.2


def test_evaluate_scores_the_flag_and_the_maps(factory):
    done = command(factory, "evaluate", "--data", factory.parts, "--details")
    assert done.stdout.splitlines()[2].startswith("Missed: 0 of 4 bad images"), done.stderr
    assert "peaks on the defect in 4 of 4 images" in done.stdout
    report = factory.sdk.evaluate(factory.parts, state=factory.folder)
    assert json.loads(json.dumps(report))["auc"] == factory.before["auc"] == 1
    assert report["threshold"] == factory.http.get("/v1/calibration").json()["threshold"]
    assert report["pixel_auc"] > 0.9
    assert [factory.before[name] for name in ("missed", "threshold", "wrong")] == [None, None, []]


def test_evaluate_counts_cases_by_site(factory):
    (folder := factory.folder / "table").mkdir()
    parquet(folder / "train.parquet", [False, False, True, True, True])
    report = factory.sdk.evaluate(folder, cases=True, state=factory.folder)
    assert (report["cases"], report["images"], report["abnormal_cases"]) == (5, 10, 3)
    assert (report["masks"], report["peak_on_defect"]) == (3, 1)
    assert [site["abnormal_cases"] for site in report["sites"].values()] == [2, 1]


def test_good_parts_alone_give_false_alarms_and_the_page_shows_their_maps(factory):
    folder, page = write_parts(factory.folder / "alone", good=3, seed=3), factory.folder / "p.html"
    Image.fromarray(part(7, scratched=True)[0]).save(folder / "good" / "<b>.png")
    report = factory.sdk.evaluate(folder, state=factory.folder, html=page, pictures=True)
    assert [report[name] for name in ("missed", "auc", "pixel_auc")] == [None] * 3
    assert report["wrong"][0]["file"].endswith("<b>.png")
    text = page.read_text()
    assert ("False alarms: " in text, "Missed" in text, "<b>.png" in text) == (True, False, False)
    assert text.count("data:image/jpeg") == len(report["wrong"])


def test_what_is_not_for_this_kind_is_refused(factory):
    (manifest,) = factory.folder.rglob("models/*/manifest.json")
    flags = "--data", "site", "--local", "--model", manifest.parent
    assert "kind anomaly" in refusal(command(factory, "evaluate", *flags))
    flags = "parts/good", "--snapshot", "exports/one", "--heatmaps", "none"
    assert "no heat map" in refusal(command(factory, "predict", *flags))
    assert not (factory.folder / "none").exists()
