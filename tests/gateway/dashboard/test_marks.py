"""A multi-label task on the dashboard: its answers, a person's marks, and the sheet of those."""

import json
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from coinfer.datasets.catalog import open_source
from coinfer.images.decoding import decode, encode_png
from tests.encoders import colour_encoder
from tests.findings import FINDINGS, findings_sheet, picture
from tests.gateway.dashboard.pages import cards, choose_folder, phone, pick, preview, write
from tests.network import Network, run, wait_for
from tests.scans import dicom

pytestmark = pytest.mark.slow

RED = 'red; "<b>hot</b>", é'
NAMES = ["blue", "green", RED]
CHOICES = {1: "Present", 0: "Absent", -1: "Not known"}


def _sheet(folder, *arguments):
    sheet = findings_sheet(folder, *arguments) / "labels.csv"
    quoted = '"' + RED.replace('"', '""') + '"'
    sheet.write_text(sheet.read_text().replace(",red\n", f",{quoted}\n", 1))
    return folder


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    """Calibrated, with a site that does not label blue."""
    with Network(tmp_path_factory.mktemp("ward")) as network:
        folder = network.folder
        samples = {"0-green.png": picture("green"), "1-no_finding.png": picture()}
        write(folder / "samples", samples | {"2-blue.png": picture()})
        network.aggregator("--kind", "multi-label", "--encoder", colour_encoder(folder / "e").path)
        network.gateway("--allow-rules", "--allow-votes", "--samples", folder / "samples")
        for seed, (name, own) in enumerate([("north", FINDINGS), ("south", FINDINGS[1:])]):
            options = "--name", name, "--recipe", "ridge", "--epsilon", "inf"
            data = _sheet(folder / name, 60, seed, own)
            setattr(network, name, network.client("--data", data, *options))
        network.wait_until_ready(2)
        done = run("calibrate", "--url", network.url, "--data", _sheet(folder / "known", 100, 9))
        assert done.returncode == 0, done.stderr
        wait_for(lambda: network.http.get("/v1/calibration").json()["state"] == "current")
        yield network


@pytest.fixture
def scans(tmp_path):
    """In the grid's order: unknown, two findings, one, and none twice."""
    odd = encode_png(np.full((8, 8, 3), (255, 0, 0), np.uint8))
    contents = [odd, picture("red", "blue"), picture("green"), picture(), picture() + b"\0"]
    return write(tmp_path / "scans", {f"{n}.png": each for n, each in enumerate(contents)})


@pytest.fixture
def read_back(download, tmp_path):
    """The marks that a client reads from a page's sheet, by the image's number."""

    def read_back(page):
        (sheet := tmp_path / "labels.csv").write_bytes(download(page, "Download the sheet")[1])
        source = open_source(f"{sheet}?kind=multi-label")
        assert list(source.labels) == NAMES
        numbers = [int(Path(row.file).stem) for row in source.rows["train"]]
        return dict(zip(numbers, source.marks("train").tolist(), strict=True))

    return read_back


def opened(page, scans):
    choose_folder(page, scans[0].parent)
    expect(page.locator("#progress")).to_have_text("5 images3 flagged2 clear")
    expect(page.locator("#grid button").first).to_be_focused()
    expect(page.locator("#caption b")).to_have_text("scans/0.png")
    return page


def choice(page, name, mark):
    return page.get_by_role("group", name=name, exact=True).get_by_role(
        "button", name=CHOICES[mark]
    )


def test_the_flag_leads_and_each_finding_stands_by_itself(visit, ward):
    page, image = visit(ward.url), picture("red", "blue")
    pick(page, image)
    expect(page.locator("#answer > :first-child")).to_contain_text("Flagged The network finds")
    (prediction,) = ward.predict(image).json()["predictions"]
    rows = [
        f"{name}{each['probability']:.1%}{each['decision']}"
        for name, each in prediction["findings"].items()
    ]
    expect(page.locator(".odds tr")).to_have_text(rows)
    expect(page.locator(".odds .badge")).to_have_text(["present", "present", "absent"])
    expect(page.locator("#votes td.name")).to_have_text(["every finding", f"green, {RED}"])

    clients = ward.clients()
    total = sum(client["images"] for client in clients.values())
    expect(page.locator("#tile-classes")).to_contain_text(f"3 From {total} private images")
    expect(page.locator("#tile-calibration")).to_contain_text("miss at most 5% of each finding")
    south = page.locator("#clients tr", has_text="south").locator(".number, .held")
    own = clients["south"]
    expect(south).to_have_text([str(own["images"]), "", *map(str, own["counts"])])
    assert not re.search(r"(?i)\bclass|confidence|accuracy", page.locator(".work").inner_text())

    for sample, remark in [
        ("green", "It is known to have green. The network finds that."),
        ("blue", "It is known to have blue. The network misses that."),
        ("no finding", "It is labelled with no finding. It is rightly clear."),
    ]:
        page.get_by_label(f"Sample: {sample}").click()
        expect(page.locator(".truth")).to_have_text(remark)
    expect(page.locator("#answer > :first-child")).to_have_text("Clear Every finding is absent.")
    expect(page.locator("#marking")).to_be_hidden()


def test_keys_mark_findings_and_no_guess_gets_into_the_sheet(visit, ward, scans, read_back):
    page = opened(visit(ward.url), scans)
    expect(page.locator("#review")).to_have_text("5 images left to review")
    # Nothing is decided for the first image, so Enter has nothing to confirm, and stays.
    for key in ["Enter", "0", "Backspace", "1", "?", "ArrowRight"]:
        page.keyboard.press(key)
    for key in ["ArrowDown", "ArrowDown", "0", "1"]:
        page.keyboard.press(key)
    for _ in range(3):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    assert read_back(page) == {0: [1, -1, -1], 1: [1, 0, 0]}

    page.locator("#grid button").nth(2).click()
    for key in ["Enter", "Enter", "Backspace", "Delete", "ArrowDown", "1", "Shift+Enter"]:
        page.keyboard.press(key)
    done = ["✎ 2 of 3", "✎ corrected", "✓ checked", "left out", "✎ corrected"]
    marks = {0: [1, -1, -1], 1: [1, 0, 0], 2: [0, 1, 0], 4: [0, 1, 0]}
    expect(cards(page, ".badge")).to_have_text(done)
    expect(page.locator("#review")).to_have_text("1 image left to review")
    assert read_back(page) == marks
    checked = run("check", "--kind", "multi-label", "--data", scans[0].parents[1] / "labels.csv")
    assert "not read as a finding" not in checked.stdout + checked.stderr
    assert RED in checked.stdout

    page.reload()
    expect(page.locator("#kept")).to_contain_text("This tab has kept 5 labels")
    choose_folder(page, scans[0].parent)
    expect(cards(page, ".badge")).to_have_text(done)
    assert read_back(page) == marks


def test_any_run_of_clicks_reads_back_on_a_phone(visit, ward, scans, read_back):
    page, choose = opened(visit(ward.url, **phone(320)), scans), random.Random(0)
    marks = {}
    for number in range(4):
        page.locator("#grid button").nth(number).click()
        for name in choose.choices(NAMES, k=4):
            mark = choose.choice([*CHOICES])
            choice(page, name, mark).click()
            marks[number, name] = None if marks.get((number, name)) == mark else mark
    page.locator("#grid button").last.click()
    choice(page, "blue", 1).dblclick()
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("#preview")).to_be_in_viewport(ratio=0.9)
    rows = {n: [{1: 1, 0: 0}.get(marks.get((n, x)), -1) for x in NAMES] for n in range(4)}
    assert read_back(page) == {n: row for n, row in rows.items() if max(row) >= 0} | {4: [1, 0, 0]}
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_class_that_was_kept_marks_that_finding_alone(visit, ward, scans, read_back):
    page = visit(ward.url)
    for path, label in {scans[1]: "Blue", scans[2]: ""}.items():
        os.utime(path, (7, 7))
        known = json.dumps([f"scans/{path.name}", path.stat().st_size, 7000], separators=",:")
        page.evaluate(
            "(pair) => sessionStorage.setItem(...pair)", [f"coinfer-label:{known}", label]
        )
    page.reload()
    opened(page, scans).keyboard.type("000")
    expect(cards(page, ".badge").nth(2)).to_have_text("left out")
    assert read_back(page) == {0: [0, 0, 0], 1: [1, -1, -1]}


def test_each_finding_leads_to_the_frame_that_shows_it(visit, ward):
    frames = np.stack([decode(picture(*own), 8) for own in [(), ("green",), ("blue",)]])
    page = visit(ward.url)
    pick(page, dicom(frames, "RGB"), "film.dcm")
    for name, frame in ("green", 1), ("blue", 2):
        page.locator(".odds tr", has_text=name).get_by_role("button").click()
        expect(page.locator("#caption")).to_contain_text(f"Frame {frame + 1} of 3")
        np.testing.assert_array_equal(preview(page, "film.dcm")[0, 0], frames[frame, 0, 0])


def test_a_finding_whose_site_is_away_keeps_its_marks(visit, ward, scans, read_back):
    page = opened(visit(ward.url), scans)
    page.keyboard.type("101")
    ward.north.kill()
    expect(page.locator("#missing")).to_contain_text("Nobody else labels blue, so no image is")
    expect(page.locator("#activity")).to_contain_text("The finding blue is lost")
    page.reload()
    choose_folder(page, scans[0].parent)
    expect(page.locator("#progress")).to_have_text("5 images5 flagged")
    assert read_back(page) == {0: [1, 0, 1]}
