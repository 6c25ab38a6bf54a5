"""The dashboard and the API reference in headless Chromium, against real services."""

import io
import re

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect

from coinfer.data.catalog import open_source
from coinfer.models.manifest import Manifest, seal
from coinfer.transport.addresses import free_port
from tests.colours import colour_folder, colour_model, png
from tests.network import Network, wait_for

KEY = "a-long-enough-secret"
MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>"

_GIVE = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "given.png"));
    const event = kind === "drop"
        ? new DragEvent(kind, { dataTransfer: data, bubbles: true })
        : new ClipboardEvent(kind, { clipboardData: data, bubbles: true });
    document.body.dispatchEvent(event);
}"""


def pick(page, content, name="picked.png"):
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": content})


def ready(page):
    expect(page.locator("#status")).to_have_text("Ready")
    return page


def unlock(page, key=KEY):
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(key)
    page.keyboard.press("Enter")
    return page


def test_an_image_is_picked_dropped_or_pasted(visit, colours):
    page = ready(visit(colours.url))
    label = page.locator(".verdict strong")
    pick(page, b"text", "notes.png")
    expect(page.locator("#answer")).to_contain_text("'notes.png': not an image")
    for kind, colour in [("drop", "blue"), ("paste", "yellow")]:
        page.evaluate(_GIVE, [kind, list(png(colour))])
        expect(label).to_have_text(colour)
    heic = io.BytesIO()
    pillow_heif.from_pillow(Image.new("RGB", (64, 64), "red")).save(heic)
    pick(page, heic.getvalue(), "phone.heic")
    expect(label).to_have_text("red")
    expect(page.locator("#preview")).to_have_text("phone.heic (no preview)")
    expect(page.locator("#tile-latency")).to_contain_text("ms on average")


def test_the_keyboard_switches_the_rule_and_the_answer_follows(visit, colours):
    page, image = visit(colours.url), png((200, 120, 0))
    # Listening takes effect late, so it starts well before the key that opens the chooser.
    file = {"name": "a.png", "mimeType": "image/png", "buffer": image}
    page.on("filechooser", lambda chooser: chooser.set_files(file))
    ready(page).locator("#theme").focus()
    page.keyboard.press("Tab")
    expect(page.locator("#drop")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_be_visible()
    page.keyboard.press("Tab")
    for rule in ["auto", "average", "confidence"]:
        (answer,) = colours.predict(image, rule=rule, explain=True).json()["predictions"]
        expect(page.locator(".verdict span")).to_have_text(f"{answer['probability']:.1%}")
        for vote in answer["votes"]:
            cells = page.locator("#votes tr", has_text=vote["name"]).locator("td")
            shown = [vote["label"], f"{vote['confidence']:.0%}", "", f"{vote['weight']:.1%}"]
            expect(cells).to_have_text(shown)
        page.keyboard.press("ArrowRight")
    page.get_by_role("radio", name="learned").check()
    expect(page.locator("#answer")).to_contain_text("coinfer fit")


def test_the_map_merges_spellings_and_fits_a_phone_in_the_dark(visit, colours):
    page = ready(visit(colours.url, viewport={"width": 360, "height": 740}, color_scheme="dark"))
    expect(page.locator("#clients th.held")).to_have_text(["blue", "green", "red", "yellow"])
    south = page.locator("#clients tr", has_text="south").locator(".held")
    expect(south).to_have_text(["100", "100", "", ""])
    pick(page, png("red"))
    expect(page.locator(".verdict strong")).to_have_text("red")
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    def brightness():
        return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("L")).mean()

    assert brightness() < 60
    page.get_by_role("button", name="Light").click()
    assert brightness() > 200


def test_the_reference_lists_the_routes(visit, colours):
    page = visit(colours.url, "/docs")
    for path in ["/v1/predict", "/v2/models/{model}/infer"]:
        expect(page.locator(f'[data-path="{path}"]')).to_be_visible()


def test_a_locked_network_is_watched_from_empty_to_offline(visit, network, tmp_path):
    samples = tmp_path / "samples"
    samples.mkdir()
    (samples / "00-<i>sky_blue.png").write_bytes(png("blue"))
    (samples / "01-damaged.png").write_text("no image")
    gateway = network.gateway("--api-key", KEY, "--samples", samples)
    gateway.wait_for_log("listens")
    assert network.http.get("/v1/dashboard/samples").status_code == 401
    page = unlock(visit(network.url), "wröng")
    expect(page.locator("#key-error")).to_contain_text("refused")
    expect(unlock(page).locator("#trouble")).to_contain_text(f"aggregator at {network.address}")

    network.aggregator()
    expect(page.locator("#clients")).to_contain_text("No client has joined")
    expect(page.locator("#votes")).to_contain_text("--allow-votes")
    expect(page.locator("#audits")).to_contain_text("--allow-audits")
    expect(page.locator("#samples button")).to_have_text(["<i>sky blue"])
    page.locator("#samples button").press("Enter")
    expect(page.locator("#answer .notice")).to_contain_text("No client is ready")

    model = colour_model(tmp_path / "model", ["red", MARKUP])
    client = network.client("--model", model, "--name", "<script>")
    expect(page.locator(".verdict strong")).to_have_text(MARKUP)
    expect(page.locator("#clients tbody th")).to_have_text("<script>")
    expect(page.locator("#activity")).to_contain_text("<script> joined")
    assert page.locator("main script, main [onerror], main i").count() == 0

    client.kill()
    expect(page.locator("#clients .badge")).to_have_text("gone")
    learner = network.client("--data", "digits", "--recipe", "plain", "--epochs", 10_000)
    expect(page.locator("#clients .training .badge")).to_have_text(re.compile(r"training \d+%"))
    learner.stop()
    gateway.kill()
    expect(page.locator("#trouble")).to_contain_text("The gateway does not answer")


@pytest.fixture
def audited(tmp_path):
    """A colour model that claims half of a folder as its training images, and so leaks nothing."""
    source = open_source(str(colour_folder(tmp_path / "data", ["green", "red"], images=240)))
    model = colour_model(tmp_path / "owner", source.labels)
    claims = {"data": source.spec, "fingerprint": source.fingerprint()}
    claims |= {"trained_on": range(0, 480, 2), "held_out": range(1, 480, 2), "counts": [120, 120]}
    seal(model, Manifest(labels=source.labels, input_size=32, recipe="turns", **claims))
    with Network(tmp_path) as network:
        port = free_port()
        network.aggregator()
        network.gateway("--api-key", KEY, "--allow-audits", "--auditor", f"127.0.0.1:{port}")
        network.serve(model)
        places = "--aggregator", network.address, "--reports", tmp_path / "reports"
        network.start("auditor", "--port", port, "--model", model, "--data", source.spec, *places)
        network.http.headers["authorization"] = f"Bearer {KEY}"
        network.wait_until_ready(1)
        wait_for(lambda: network.http.post("/v1/audits", json={"client": "-"}).status_code == 404)
        yield network


def test_an_audit_is_started_read_and_downloaded(visit, audited):
    page = ready(unlock(visit(audited.url)))
    expect(page.locator("#report")).to_contain_text("No audit yet")
    page.get_by_label("What to audit").select_option("owner")
    page.get_by_role("button", name="Start audit").click()
    expect(page.locator("#report h3").first).to_have_text("owner no leak found")
    (listed,) = audited.http.get("/v1/audits").json()["audits"]
    expect(page.locator("#report tr:has(b)").first).to_contain_text(f"{listed['auc']:.3f}")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert "no leak found" in download.value.path().read_text().lower()
