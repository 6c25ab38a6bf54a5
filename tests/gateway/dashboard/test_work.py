"""Working through images on the dashboard, in a real browser against real services."""

import base64
import io
import re

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect
from pydicom import Dataset, dcmread, uid

from coinfer.datasets.catalog import open_source
from coinfer.images.decoding import decode, frames, open_image, to_pixels
from tests.colours import png
from tests.gateway.dashboard.pages import (
    BLACK,
    BROWSER,
    GIVE,
    MELANOMAS,
    cards,
    choose_folder,
    phone,
    pick,
    preview,
    rows_of,
    write,
)
from tests.photos import SECRET, telling_files
from tests.scans import PATIENT, behind_one_page, dicom, tiff

pytestmark = pytest.mark.slow

_CUT_OFF = """(all) => all
    .filter((part) => part.clientWidth && part.scrollWidth > part.clientWidth + 1)
    .map((part) => part.textContent)"""
_STRIP = """async (bytes) => {
    const { withoutMetadata } = await import(new URL("static/metadata.js", location));
    return [...(await (await withoutMetadata(Uint8Array.fromBase64(bytes))).bytes())];
}"""


def test_a_folder_is_sorted_corrected_by_keyboard_and_trained_on(desk, download, tmp_path):
    good = {"1.png": "red", "2.png": BLACK, "3.png": "green", "4.png": "white", "5.png": BLACK}
    good |= {'sub/é, "6".png': "blue", "sub/7.png": "red"}
    files = {name: png(colour) for name, colour in good.items()}
    files |= {"0.png": png("red")[:50], "notes.txt": b"private", ".DS_Store": b"litter"}
    write(tmp_path / "=today", files)
    page = desk()
    choose_folder(page, tmp_path / "=today")
    groups = ["unsure", "unsure", "unknown", "failed", "sure", "sure", "sure", "sure"]
    expect(cards(page, ".badge")).to_have_text(groups)
    expect(page.locator("#progress")).to_have_text("8 images2 unsure1 unknown1 failed4 sure")
    expect(page.locator("#intake-note")).to_have_text(
        "Skipped 1 file (not an image): =today/notes.txt."
    )
    expect(cards(page, "img[src]")).to_have_count(7)
    expect(page.locator("#grid button").first).to_be_focused()

    page.keyboard.type("mali\n")
    page.keyboard.press("ArrowRight")
    page.keyboard.type("-rare\n")
    expect(page.locator("#answer")).to_contain_text("The image is damaged")
    for key in ["Enter", "Enter", "Delete", "Delete", "Backspace"]:
        page.keyboard.press(key)
    done = [
        "✎ corrected",
        "unsure",
        "✎ new class",
        "failed",
        "✓ checked",
        "left out",
        "sure",
        "sure",
    ]
    expect(cards(page, ".badge")).to_have_text(done)

    name, sheet = download(page, "Download the sheet")
    (tmp_path / name).write_bytes(sheet)
    labels = {file: row["label"] for file, row in rows_of(sheet).items()}
    assert (labels["'=today/4.png"], labels["'=today/5.png"], len(labels)) == ("'-rare", "", 7)
    source = open_source(str(tmp_path / "labels.csv"))
    trained = sorted(source.labels[target] for target in source.targets("train"))
    assert trained == ["-rare", "blue", MELANOMAS[1], "red", "red"]

    page.reload()
    choose_folder(page, tmp_path / "=today")
    expect(cards(page, ".badge")).to_have_text(done)
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#worklist")).to_be_hidden()


def test_chosen_dropped_and_pasted_files_add_up(desk, tmp_path):
    page = desk()
    page.set_input_files("#file", write(tmp_path, {"a.png": png("red"), "b.txt": b"text"}))
    for kind, colour in [("drop", "blue"), ("paste", "green")]:
        page.evaluate(GIVE, [kind, [[f"{kind}{n}.png", list(png(colour))] for n in (1, 2)]])
    expect(cards(page, "b")).to_have_text(["–", "red", "blue", "blue", "green", "green"])
    page.locator("#grid button").first.click()
    expect(page.locator("#answer")).to_contain_text("Not an image")
    expect(page.locator("#tile-latency")).to_contain_text("ms on average")

    page.locator("#grid button").nth(1).click()
    expect(page.locator(".verdict strong")).to_have_text("red")
    (tmp_path / "a.png").rename(tmp_path / "c.png")
    page.get_by_role("radio", name="average").check()
    expect(page.locator("#answer")).to_contain_text("renamed, moved or changed")


@pytest.mark.skipif(BROWSER != "chromium", reason="only Chromium can be told to drop a folder")
def test_a_dropped_folder_is_read_to_its_end(desk, tmp_path):
    write(tmp_path / "scans", {f"deep/{n}.txt": b"" for n in range(130)} | {"z/1.png": png("red")})
    (tmp_path / "empty").mkdir()
    page = desk()
    tools = page.context.new_cdp_session(page)
    for name, note in [("empty", "That holds no image."), ("scans", "Skipped 130 files")]:
        data = {"items": [], "files": [str(tmp_path / name)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            tools.send("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 300, "data": data})
        expect(page.locator("#intake-note")).to_contain_text(note)
    expect(page.locator(".verdict strong")).to_have_text("red")
    expect(page.locator("#caption b")).to_have_text("scans/z/1.png")


def test_the_decision_comes_first_and_unknown_has_no_label(desk):
    page = desk()
    answer, first = page.locator("#answer"), page.locator("#answer > :first-child")
    expect(page.locator("#tile-calibration")).to_contain_text("Current Aims at 5% error")
    pick(page, png("red"), "a.png")
    expect(first).to_have_text("Sure Only one class fits this image.")
    expect(answer).to_contain_text("Familiarity 100%: how much the image resembles")
    expect(page.locator("#votes")).to_contain_text(re.compile("Confidence is .* Weight is "))
    pick(page, png(BLACK), "b.png")
    expect(first).to_contain_text("Unsure")
    expect(page.locator(".candidates b")).to_have_text(MELANOMAS)
    pick(page, png("white"), "c.png")
    expect(first).to_contain_text("Unknown")
    expect(page.locator(".known b")).to_have_text(["blue", "green", *MELANOMAS, "red"])
    expect(page.locator(".verdict, .odds")).to_have_count(0)
    page.get_by_role("radio", name="average").check()
    expect(first).to_contain_text("Best guess")
    expect(page.locator("#tile-calibration strong")).to_have_text("None")


def _saved(image, kind):
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def test_every_format_is_shown_as_the_network_sees_it(desk):
    pillow_heif.register_heif_opener()
    ramp = np.arange(64 * 48, dtype=np.uint16).reshape(48, 64)
    photo = Image.fromarray(np.dstack([ramp // 12, ramp % 64, ramp * 0]).astype(np.uint8))
    strokes = Image.new("RGBA", (64, 64))
    ImageDraw.Draw(strokes).line([0, 32, 64, 32], "black", 12)
    kinds = ["JPEG", "WEBP", "GIF", "BMP", "AVIF", "HEIF"]
    files = {kind: _saved(photo, kind) for kind in kinds} | {"tiff": tiff(ramp)}
    files |= {"dicom": dicom(ramp), "strokes": _saved(strokes, "PNG")}
    page = desk()
    page.get_by_role("button", name="Dark").click()
    for name, content in files.items():
        pick(page, content, name)
        np.testing.assert_array_equal(preview(page, name), decode(content, 32), name)
    assert preview(page, "strokes")[[2, 16], 16, 0].tolist() == [255, 0]
    page.get_by_label("More detail").check()
    expect(page.locator("#caption")).to_contain_text("Finer than the network sees it: 512")
    assert preview(page, "strokes").shape == (512, 512, 3)


def test_the_frame_that_drove_an_answer_is_shown_and_a_long_film_spoils_no_other(desk, tmp_path):
    def film(black, *colours):
        shades = np.array([BLACK] * black + [*colours], np.uint8)
        return dicom(np.tile(shades[:, None, None], (1, 8, 8, 1)), "RGB")

    red = 255, 0, 0
    files = {"1.dcm": film(2, red, BLACK), "2.dcm": film(256, red)}
    files |= {"3.dcm": film(199, red), "4.dcm": film(199, red)}
    page = desk()
    page.set_input_files("#file", write(tmp_path, files))
    expect(cards(page, "b")).to_have_text(["red", "red", "red", "–"])
    expect(page.locator("#answer")).to_contain_text("frame 3 drove this answer")
    expect(page.locator("#caption")).to_contain_text("Frame 3 of 4")
    assert preview(page, "1.dcm")[0, 0].tolist() == [*red]
    shown = page.locator("#preview img").get_attribute("src")
    expect(cards(page, "img").first).to_have_attribute("src", shown)
    page.locator("#grid button").last.click()
    expect(page.locator("#answer")).to_contain_text(re.compile("256 images.*frames.* 257"))
    expect(page.locator("#hold-up")).to_be_empty()


def _in_syntaxes(content):
    for syntax in [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]:
        for undefined in (False, True):
            file = dcmread(io.BytesIO(content))
            file.file_meta.TransferSyntaxUID = syntax
            for element in file.iterall():
                if element.VR == "SQ":
                    element.is_undefined_length = undefined
                    element.value[0].is_undefined_length_sequence_item = undefined
            file.save_as(buffer := io.BytesIO(), enforce_file_format=True)
            yield buffer.getvalue()
    file.file_meta, file.preamble = Dataset(), None
    file.save_as(buffer := io.BytesIO(), implicit_vr=True, little_endian=True)
    yield buffer.getvalue()


def _stripped(page, content):
    return bytes(page.evaluate(_STRIP, base64.b64encode(content).decode()))


def test_a_dicom_file_leaves_the_browser_without_its_patient(desk, clinic):
    window, group, person = Dataset(), Dataset(), Dataset()
    window.WindowCenter, window.WindowWidth, person.PatientName = 100, 50, PATIENT
    group.FrameVOILUTSequence, group.ReferencedImageSequence = [window], [person]
    ramp = np.arange(256, dtype=np.uint16).reshape(16, 16)
    tags = {"SharedFunctionalGroupsSequence": [group], "OtherPatientIDsSequence": [person]}
    scan = dicom(ramp, preamble=PATIENT.encode().ljust(128), ImageComments=PATIENT, **tags)
    page = desk()
    for content in [scan, *_in_syntaxes(scan)]:
        stripped = _stripped(page, content)
        assert PATIENT not in str(dcmread(io.BytesIO(stripped))) + str(stripped)
        np.testing.assert_array_equal(decode(stripped, 16), decode(scan, 16))
    page.evaluate("""() => {
        const send = fetch;
        window.sent = [];
        window.fetch = (path, options) => {
            if (options.body) sent.push(new Response(options.body).text());
            return send(path, options);
        };
    }""")
    pick(page, scan, f"{PATIENT}.dcm")
    preview(page, f"{PATIENT}.dcm")
    bodies = page.evaluate("Promise.all(sent)")
    assert [("DICM" in body, PATIENT in body) for body in bodies] == [(True, False)] * 2


def test_a_photo_leaves_the_browser_with_only_what_draws_it(desk):
    page = desk()
    for kind, content in telling_files().items():
        stripped = _stripped(page, content)
        assert SECRET.encode() not in stripped, kind
        np.testing.assert_array_equal(decode(stripped, 32), decode(content, 32), kind)


def test_slices_behind_one_page_all_leave_the_browser(desk):
    page, slices = desk(), np.random.default_rng(0).integers(0, 256, (4, 16, 16), "u1")
    for kind, content in behind_one_page(slices, software=SECRET).items():
        stripped = _stripped(page, content + SECRET.encode())
        assert SECRET.encode() not in stripped, kind
        shown = [to_pixels(frame, 16)[..., 0] for frame in frames(open_image(stripped))]
        np.testing.assert_array_equal(shown, slices, kind)
    pick(page, content[:-300], "short.tif")
    expect(page.locator("#answer")).to_contain_text("damaged or cut short")


def test_public_photos_look_the_same_without_their_metadata(desk, shared_data):
    page = desk()
    patterns = "images/exif/L*_[16].jpg", "images/phone/*", "misread/tiff-[cop]*/*.tif"
    for path in (path for pattern in patterns for path in shared_data.glob(pattern)):
        stripped = _stripped(page, path.read_bytes())
        np.testing.assert_array_equal(decode(stripped, 32), decode(path.read_bytes(), 32), path)


def test_public_dicom_files_look_the_same_without_their_tags(desk, shared_data):
    page, paths = desk(), sorted((shared_data / "images" / "dicom").glob("*.dcm"))
    assert paths
    for path in paths:
        page.set_input_files("#file", path)
        expect(page.locator("#caption")).to_contain_text(path.name)
        expect(page.locator(".decision")).to_be_visible()
        shown = preview(page, path.name)
        own = (to_pixels(frame, 32) for frame in frames(open_image(path.read_bytes())))
        assert any(np.array_equal(shown, each) for each in own), path.name


def test_a_sample_shows_its_true_class_however_it_is_clicked(desk):
    page = desk()
    truth, drop = page.locator(".truth"), page.locator(".drop").bounding_box()
    page.get_by_label("Sample: blue").click()
    expect(page.locator(".verdict strong")).to_have_text("green")
    expect(truth).to_have_text("True class: blue. The answer is wrong.")
    for name, remark, end in [
        ("red", "The answer is right.", None),
        (MELANOMAS[0], "It is among the candidates.", (drop["x"] + 20, drop["y"] + 20)),
    ]:
        box = page.get_by_label(f"Sample: {name}").bounding_box()
        x, y = box["x"] + 15, box["y"] + 15
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(*(end or (x + 12, y + 4)), steps=4)
        page.mouse.up()
        expect(truth).to_have_text(f"True class: {name}. {remark}")
    expect(page.locator("#intake-note, #worklist").locator("visible=true")).to_have_count(0)


@pytest.mark.parametrize("width", [320, 390])
def test_a_phone_shows_the_answer_and_nothing_is_cut_off(desk, width):
    page = desk(**phone(width))
    page.get_by_label(f"Sample: {MELANOMAS[0]}").click()
    expect(page.locator(".truth")).to_be_in_viewport(ratio=1)
    for part in [*page.locator("#votes tr > :last-child").all(), *page.locator("th.held").all()]:
        box = part.bounding_box()
        assert box["x"] + box["width"] <= width - 26
    expect(page.locator("th.held")).to_have_text(["blue", "green", *MELANOMAS, "red"])
    assert page.locator(".name, #votes .scroll, html").evaluate_all(_CUT_OFF) == []
    pick(page, png(BLACK))
    expect(page.locator(".candidates")).to_be_in_viewport(ratio=1)
    page.get_by_role("option", name=MELANOMAS[1]).click()
    expect(cards(page, "b")).to_have_text([MELANOMAS[1]])


def test_the_page_shows_what_a_role_and_a_quota_allow(desk, tmp_path):
    page = desk("trial")
    expect(page.locator("#user")).to_have_text("trial (user) · 2 images left")
    for panel in ("#votes", "#report"):
        expect(page.locator(panel)).to_contain_text("need the role analyst")
    expect(page.locator("#audit-form")).to_be_hidden()
    page.set_input_files("#file", write(tmp_path, {f"{n}.png": png("red") for n in range(5)}))
    expect(page.locator("#hold-up")).to_contain_text(re.compile("Paused.*quota"))
    expect(cards(page, ".badge")).to_have_text(["sure"] * 2 + ["waiting…"] * 3)
