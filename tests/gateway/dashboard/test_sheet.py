"""The slips that must not put a wrong label into the dashboard's sheet, or lose a right one."""

import json
import os
import random
import re

import pytest
from playwright.sync_api import expect

from coinfer.accounts.keys import add_key, revoke_key
from coinfer.accounts.users import User
from tests.colours import colour_model, png
from tests.gateway.dashboard.pages import (
    BLACK,
    BROWSER,
    MELANOMAS,
    calibrate,
    cards,
    choose_folder,
    phone,
    rows_of,
    unlock,
    write,
)
from tests.network import wait_for

pytestmark = pytest.mark.slow

BENIGN, MALIGNANT = MELANOMAS
GROUPS = ["unsure", "unsure", "unsure", "unknown", "sure"]


@pytest.fixture
def scans(tmp_path):
    """Five files in the folder `scans`, in the order of `GROUPS`."""
    colours = [BLACK, BLACK, BLACK, "white", "red"]
    return write(tmp_path / "scans", {f"{n}.png": png(c) for n, c in enumerate(colours, 1)})


@pytest.fixture
def labels(download):
    """The labels of the sheet that a page gives now."""

    def labels(page):
        rows = rows_of(download(page, "Download the sheet")[1])
        return [row["label"] for row in rows.values()]

    return labels


def opened(page, files):
    page.set_input_files("#file", files)
    expect(cards(page, ".badge")).to_have_text(GROUPS)
    expect(page.locator("#grid button").first).to_be_focused()
    return page


def test_a_look_under_another_rule_changes_no_label_and_shows_that_rule(desk, scans, download):
    page = opened(desk(), scans)
    answer = page.locator("#answer")
    expect(answer).to_contain_text("rule: auto (blend)")
    page.get_by_role("radio", name="average").check()
    for place in (0, 3, 4):
        page.locator("#grid button").nth(place).click()
        expect(answer).to_contain_text(re.compile("Best guess.*rule: average"))
        expect(page.locator("#votes td:last-child")).to_have_text(["50.0%"] * 2)
    expect(cards(page, ".badge")).to_have_text(GROUPS)
    rows = rows_of(download(page, "Download the sheet")[1]).values()
    assert [row["label"] for row in rows] == ["", "", "", "", "red"]
    assert {row["rule"] for row in rows} == {"auto (blend)"}

    page.get_by_role("button", name="Ask all again").click()
    expect(page.locator("#progress")).to_have_text("5 images5 uncalibrated")
    expect(page.locator("#review")).to_have_text("5 images left to review")
    rows = rows_of(download(page, "Download the sheet")[1]).values()
    assert {(row["label"], row["rule"]) for row in rows} == {("", "average")}


def test_a_struck_out_rule_shows_its_reason_and_nothing_else(desk, scans):
    page = opened(desk(), scans)
    before = page.locator("#answer").text_content()
    page.get_by_role("radio", name="learned").click()
    expect(page.locator("#rule-note .notice")).to_contain_text(re.compile("learned.*coinfer fit"))
    expect(page.get_by_role("radio", name="auto")).to_be_checked()
    expect(page.locator("#answer")).to_have_text(before)
    expect(cards(page, ".badge")).to_have_text(GROUPS)
    page.get_by_role("radio", name="auto").press("ArrowLeft")
    expect(page.locator("#rule-note .notice")).to_contain_text("sum cannot be used")
    for _ in range(2):
        page.keyboard.press("ArrowLeft")
    expect(page.locator("#answer")).to_contain_text("rule: robust")
    expect(page.locator("#rule-note .notice")).to_have_count(0)


def test_a_double_click_or_a_held_key_labels_one_image(desk, scans, labels):
    page = opened(desk(), scans)
    expect(page.locator("#review")).to_have_text("4 images left to review")
    page.get_by_role("option", name=MALIGNANT).dblclick()
    page.get_by_role("button", name="Leave out").dblclick()
    for _ in range(4):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    done = ["✎ corrected", "left out", "✓ checked", "unknown", "sure"]
    expect(cards(page, ".badge")).to_have_text(done)
    expect(page.locator("#review")).to_have_text("1 image left to review")
    for _ in range(2):
        page.keyboard.down("Delete")
    expect(page.locator("#review")).to_have_text("Nothing is left to review")
    assert labels(page) == [MALIGNANT, "", BENIGN, "", "red"]


@pytest.mark.skipif(BROWSER != "chromium", reason="only Chromium can be told to tap twice")
def test_a_double_tap_labels_one_image_and_a_button_undoes_it(desk, scans):
    page = opened(desk(**phone(), has_touch=True), scans)
    choice = page.get_by_role("option", name=MALIGNANT)
    choice.scroll_into_view_if_needed()
    box, tools = choice.bounding_box(), page.context.new_cdp_session(page)
    point = {"x": box["x"] + 9, "y": box["y"] + 9}
    now = page.evaluate("Date.now() / 1000")
    for tick, points in enumerate([[point], [], [point], []]):
        kind = "touchStart" if points else "touchEnd"
        event = {"type": kind, "touchPoints": points, "timestamp": now + 0.06 * tick}
        tools.send("Input.dispatchTouchEvent", event)
    expect(cards(page, ".badge")).to_have_text(["✎ corrected", *GROUPS[1:]])
    page.get_by_role("button", name="Undo").click()
    expect(cards(page, ".badge")).to_have_text(GROUPS)


def test_backspace_undoes_any_run_of_acts_in_reverse(desk, scans):
    page, choose = opened(desk(), scans), random.Random(0)
    history = []
    for _ in range(10):
        place = choose.randrange(len(scans))
        page.locator("#grid button").nth(place).click()
        history.append((scans[place].name, cards(page, "> :last-child").all_text_contents()))
        text = choose.choice(["", "blue", "green", "rare"])
        page.keyboard.type(text)
        page.keyboard.press("Enter" if text else "Delete")
    for name, before in reversed(history):
        page.keyboard.press(choose.choice(["Backspace", "Control+z"]))
        expect(cards(page, "> :last-child")).to_have_text(before)
        expect(page.locator("#caption b")).to_have_text(name)
    page.keyboard.press("Backspace")
    expect(cards(page, ".badge")).to_have_text(GROUPS)
    page.reload()
    expect(page.locator("#status")).to_have_text("Ready")
    expect(page.locator("#kept")).to_be_empty()


def test_typed_text_is_never_joined_or_dropped_in_silence(desk, scans, labels):
    page, asked = opened(desk(), scans), []
    page.on("dialog", lambda dialog: asked.append(dialog.message))
    last = page.locator("#last-act")
    page.keyboard.type("red")
    page.keyboard.press("ArrowRight")
    page.keyboard.type("blue\nGreen")
    page.locator("#grid button").nth(3).click()
    expect(last).to_contain_text("You labelled 3.png as green.")
    page.keyboard.type("gr")
    page.keyboard.press("ArrowLeft")
    expect(last).to_contain_text("You typed “gr” for 4.png, and chose no class.")
    expect(cards(page, ".badge").nth(3)).to_have_text("only typed")
    assert labels(page) == ["red", "blue", "green", "", "red"]
    assert "For 1 image you typed a label and chose no class" in asked.pop()

    last.get_by_role("button", name="4.png").click()
    expect(page.get_by_role("combobox", name="Label")).to_have_value("gr")
    page.keyboard.type("grey\n")
    expect(last).to_contain_text("You gave 4.png the new class grey.")
    expect(page.locator("#sheet-note")).to_contain_text("New to the network: grey.")
    page.keyboard.type("blue")
    assert (labels(page), asked) == (["red", "blue", "green", "grey", "blue"], [])


def test_labels_are_back_by_either_button_and_no_image_comes_twice(desk, scans, labels):
    page = opened(desk(), scans)
    page.keyboard.type("blue\n")
    page.keyboard.press("Delete")
    done = ["✎ corrected", "left out", *GROUPS[2:]]
    choices = [
        lambda: choose_folder(page, scans[0].parent),
        lambda: page.set_input_files("#file", scans),
    ]
    for first, second in (choices, choices[::-1]):
        page.reload()
        expect(page.locator("#kept")).to_contain_text("This tab has kept 2 labels of yours")
        first()
        expect(cards(page, ".badge")).to_have_text(done)
        expect(page.locator("#kept")).to_be_empty()
        page.locator("#grid button").last.click()
        second()
        expect(page.locator("#caption b")).to_have_text("scans/1.png")
        expect(cards(page, ".badge")).to_have_text(done)
    assert labels(page) == ["blue", "", "", "", "red"]


def test_a_namesake_of_the_same_size_and_time_gets_no_label(desk, tmp_path):
    files = {"a/1.png": png("red").ljust(200), "b/1.png": png("blue").ljust(200)}
    red, blue = write(tmp_path, files)
    for path in (red, blue):
        os.utime(path, (1, 1))
    page = desk()
    page.set_input_files("#file", red)
    page.get_by_role("option", name="green").click()
    wait_for(lambda: page.evaluate("Object.keys(sessionStorage).some((k) => k.endsWith('\"]'))"))
    page.reload()
    page.set_input_files("#file", blue)
    expect(cards(page, ".badge")).to_have_text(["sure"])
    page.set_input_files("#file", red)
    expect(cards(page, "b")).to_have_text(["blue", "green"])


def test_labels_that_were_kept_without_a_digest_are_back(desk, scans):
    page = desk()
    for path, label in {scans[0]: "blue", scans[1]: ""}.items():
        os.utime(path, (7, 7))
        known = json.dumps([f"scans/{path.name}", path.stat().st_size, 7000], separators=",:")
        entry = [f"coinfer-label:{known}", label]
        page.evaluate("(entry) => sessionStorage.setItem(...entry)", entry)
    page.reload()
    page.set_input_files("#file", scans)
    expect(cards(page, ".badge")).to_have_text(["✎ corrected", "left out", *GROUPS[2:]])
    page.locator("#grid button").first.click()
    page.get_by_role("button", name="Take that back").click()
    page.reload()
    expect(page.locator("#kept")).to_contain_text("1 label of yours")
    page.get_by_role("button", name="Forget", exact=True).click()
    expect(page.locator("#kept")).to_be_empty()


def test_only_the_same_users_new_key_finds_the_page_as_it_was(visit, clinic, scans, labels):
    keys, asked = clinic.folder / "keys", []

    def new_key(name, quota):
        key = add_key(keys, User(name, quota=quota))
        headers = {"authorization": f"Bearer {key}"}
        wait_for(lambda: clinic.http.get("/v1/rules", headers=headers).is_success)
        return key

    page = unlock(visit(clinic.url), new_key("first", 2))
    page.on("dialog", lambda dialog: asked.append(dialog.message))
    expect(page.locator("#status")).to_have_text("Ready")
    page.set_input_files("#file", scans)
    expect(page.locator("#hold-up")).to_contain_text("quota")
    expect(page.locator("#progress")).to_contain_text("2 of 5")
    page.keyboard.type("blue\n")
    assert labels(page).count("blue") == 1
    assert "Answers are still coming, and 3 images would be blank" in asked.pop()
    page.locator("#grid button").nth(1).click()
    page.keyboard.press("Delete")

    revoke_key(keys, "first")
    expect(page.locator("#key-note")).to_be_visible()
    unlock(page, new_key("first", 2))
    expect(page.locator("#user")).to_be_visible()
    expect(cards(page, ".badge").nth(1)).to_have_text("left out")

    revoke_key(keys, "first")
    unlock(page, new_key("second", 9))
    expect(page.locator("#user")).to_have_text("second (user) · 9 images left")
    expect(page.locator("#answer")).to_contain_text("Choose an image")
    assert not re.search(r"\.png|quota|kept \d", page.locator("main").text_content())
    assert (".png" in page.evaluate("JSON.stringify(sessionStorage)"), asked) == (False, [])


@pytest.mark.parametrize("calibrated", [True, False])
def test_answers_from_an_outage_are_asked_again(visit, network, tmp_path, labels, calibrated):
    network.aggregator()
    network.gateway("--allow-rules")
    network.serve(colour_model(tmp_path / "stays", ["red", "green"]))
    leaver = network.serve(colour_model(tmp_path / "leaves", ["green", "yellow"]))
    network.wait_until_ready(2)
    if calibrated:
        calibrate(network)
    leaver.kill()
    network.wait_until_ready(1)
    page = visit(network.url)
    page.set_input_files("#file", write(tmp_path, {f"{n}.png": png("yellow") for n in range(4)}))
    expect(cards(page, ".badge")).to_have_text(["unknown" if calibrated else "50%"] * 4)
    assert labels(page) == [""] * 4
    notices = ["1 client is missing: leaves. Nobody else holds yellow"] * 2 * calibrated
    expect(page.locator(".notice.missing")).to_contain_text(notices)

    leaver = network.serve(tmp_path / "leaves")
    expect(cards(page, "b")).to_have_text(["yellow"] * 4)
    leaver.kill()
    expect(page.locator("#activity")).to_contain_text("The class yellow is lost")
    assert labels(page) == ["yellow" if calibrated else ""] * 4
