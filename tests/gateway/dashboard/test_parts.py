"""An anomaly task on the dashboard: from labelling parts to a flagged one with its heat map."""

import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from coinfer.images.decoding import encode_png
from coinfer.images.heatmaps import with_heatmap
from tests.encoders import patch_encoder
from tests.gateway.dashboard.pages import cards, choose_folder, pick, pixels_of, preview, rows_of
from tests.network import run
from tests.parts import part, write_parts
from tests.scans import dicom

pytestmark = pytest.mark.slow
MEANINGLESS = re.compile(r"(?i)%|\bclass|sure\b|familiar|confidence")


def test_labelled_parts_set_a_threshold_and_a_defect_shows_on_its_map(network, visit, download):
    folder = network.folder
    network.aggregator("--kind", "anomaly", "--encoder", patch_encoder(folder / "e").path)
    network.gateway("--allow-rules")
    network.client("--data", write_parts(folder / "bank", 20), "--recipe", "patches")
    network.wait_until_ready(1)
    page = visit(network.url)
    choose_folder(page, write_parts(folder / "parts", 30, 2, seed=1))
    expect(page.locator("#progress")).to_have_text("32 images32 uncalibrated")
    expect(page.locator("#position")).to_have_text("1 of 32")
    expect(page.locator("#answer")).to_contain_text("No part is cleared until")
    expect(page.locator("#heat-note")).to_have_text("A heat map needs a calibration.")
    assert not MEANINGLESS.search(page.locator("#detail").inner_text())
    scores = [float(text) for text in cards(page, "b").all_inner_texts()]
    assert scores == sorted(scores, reverse=True)

    for word in ["b", "scratch", *"g" * 30]:
        page.keyboard.type(word + "\n")
    expect(page.locator("#sheet-note")).to_contain_text("30 good parts and 2 bad")
    (sheet := folder / "labels.csv").write_bytes(download(page, "Download the sheet")[1])
    labels = {file: row["label"] for file, row in rows_of(sheet.read_bytes()).items()}
    assert sorted(labels[file] for file in labels if "/bad/" in file) == ["bad", "scratch"]
    done = run("calibrate", "--url", network.url, "--data", sheet, cwd=folder)
    assert done.returncode == 0, done.stderr
    expect(page.locator("#tile-calibration")).to_contain_text("from 32 images")
    expect(page.locator("#progress")).to_contain_text("flagged")

    pixels, _ = part(7, True, (32, 80))
    pick(page, dicom(pixels[..., 0]), "scan.dcm")
    assert preview(page, "scan.dcm").shape == pixels.shape
    pick(page, encode_png(pixels))
    (answer,) = network.predict(encode_png(pixels), heatmap=True).json()["predictions"]
    assert (preview(page, "picked.png") == pixels).all()
    threshold = network.http.get("/v1/calibration").json()["threshold"]
    expect(page.locator("#answer > :first-child")).to_contain_text("Flagged")
    figures = f"Anomaly {answer['anomaly']:.3f} Threshold {threshold:.3f}"
    expect(page.locator(".scores")).to_have_text(figures)
    assert not MEANINGLESS.search(page.locator("#detail").inner_text())

    canvas, picture = page.locator("#heat canvas"), page.locator("#preview img")
    layer, box = pixels_of(canvas), canvas.bounding_box()
    assert box == picture.bounding_box()
    assert box["width"] / box["height"] == pytest.approx(32 / 80, abs=0.01)
    grey = Image.new("RGB", layer.size, "grey")
    wanted = np.asarray(with_heatmap(grey, np.array(answer["heatmap"]))).astype(int)
    grey.paste(layer, mask=layer)
    assert (wanted == 255).all(2).any()
    assert (np.abs(np.asarray(grey) - wanted).max(2) > 4).mean() < 0.005
    page.get_by_label("Heat map").uncheck()
    expect(page.locator("#heat canvas, .legend")).to_have_count(0)


def test_another_kind_spends_queries_on_a_map_only_on_request(desk):
    page, asked = desk("desk"), []
    page.on("request", lambda sent: "heatmap" in sent.url and asked.append(sent.url))
    pick(page, encode_png(np.full((8, 8, 3), (255, 0, 0), np.uint8)))
    expect(page.locator("#heat-note")).to_have_text("Make a heat map (26 queries)")
    assert not asked
    page.get_by_role("button", name="Make a heat map").click()
    expect(page.locator("#heat-note")).to_contain_text("lowers the odds of red")
    expect(page.locator("#heat canvas")).to_be_visible()
    assert len(asked) == 1
