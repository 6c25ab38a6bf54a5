"""The dashboard's rules, clients and themes, and the API reference, in a real browser."""

import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from coinfer.strategies import RULES
from tests.colours import png
from tests.gateway.dashboard.pages import BROWSER, phone, pick


def test_the_keyboard_switches_the_rule_and_the_answer_follows(visit, colours):
    page, image = visit(colours.url), png((200, 120, 0))
    expect(page.locator("#status")).to_have_text("Ready")
    pick(page, image)
    page.get_by_role("radio", name="auto").focus()
    for rule in ["auto", "average", "confidence"]:
        (answer,) = colours.predict(image, rule=rule, explain=True).json()["predictions"]
        expect(page.locator(".verdict span")).to_have_text(f"{answer['probability']:.1%}")
        for vote in answer["votes"]:
            cells = page.locator("#votes tr", has_text=vote["name"]).locator("td")
            shown = [vote["label"], f"{vote['confidence']:.0%}", f"{vote['weight']:.1%}"]
            expect(cells).to_have_text(shown)
        page.keyboard.press("ArrowRight")
    page.reload()
    page.get_by_role("radio", name="robust").press("ArrowRight")
    expect(page.locator("#rule-note .notice")).to_contain_text("coinfer fit")


def test_the_map_merges_spellings_and_fits_a_phone_in_the_dark(visit, colours):
    page = visit(colours.url, **phone(320), color_scheme="dark")
    expect(page.locator("#clients th.held")).to_have_text(["blue", "green", "red", "yellow"])
    south = page.locator("#clients tr", has_text="south")
    expect(south.locator(".held")).to_have_text(["100", "100", "", ""])
    expect(south.get_by_text("turns · ε ∞ · pixels")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def brightness():
        # To hide the caret, Playwright would add a style that the page's policy forbids.
        screen = page.screenshot(caret="initial")
        return np.asarray(Image.open(io.BytesIO(screen)).convert("L")).mean()

    if BROWSER == "firefox":  # It cannot be told that its system is dark.
        page.get_by_role("button", name="Dark").click()
    assert brightness() < 60
    page.get_by_role("button", name="Light").click()
    assert brightness() > 200


def test_the_reference_lists_the_routes_and_the_rules_and_links_back(visit, colours):
    page = visit(colours.url, "/docs")
    for path in ["/v1/predict", "/v2/models/{model}/infer"]:
        expect(page.locator(f'[data-path="{path}"]')).to_be_visible()
    expect(page.locator(".info li code")).to_have_text(list(RULES))
    page.get_by_role("link", name="Back to the dashboard").click()
    expect(page.locator("#status")).to_have_text("Ready")


def test_a_preview_takes_one_image_of_any_size_and_refuses_the_rest(colours):
    def ask(content, size=8, frame=0):
        query = {"size": size, "frame": frame}
        return colours.http.post("/v1/dashboard/preview", params=query, content=content)

    noise = np.random.default_rng(0).integers(256, size=(300, 300, 3), dtype=np.uint8)
    Image.fromarray(noise).save(large := io.BytesIO(), "BMP")
    assert Image.open(io.BytesIO(ask(large.getvalue()).content)).size == (8, 8)
    assert "not an image" in ask(b"text").json()["error"]
    assert [ask(png("red"), size).status_code for size in (0, 1025)] == [422, 422]
    assert "from 0 to 0" in ask(png("red"), frame=1).json()["error"]
