"""Choosing among tasks on the dashboard, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.colours import colour_model, png, shade_folder
from tests.gateway.dashboard.pages import cards, pick, rows_of
from tests.network import run

pytestmark = pytest.mark.slow


def test_the_page_keeps_to_its_task_until_the_user_chooses_another(network, visit):
    (tasks := network.folder / "tasks").mkdir()
    (tasks / "warm.toml").touch()
    network.aggregator("--tasks", tasks), network.gateway()
    network.serve(colour_model(network.folder / "north", ["red", "yellow"]))
    network.wait_until_ready(1)
    page = visit(network.url)
    expect(page.locator("#status")).to_have_text("Ready")
    expect(page.locator("#task")).to_be_hidden()

    (tasks / "cold.toml").touch()
    expect(page.locator("#task option")).to_have_text(["cold", "warm"])
    network.serve(colour_model(network.folder / "south", ["green", "blue"]), "--task", "cold")
    expect(page.locator("#task")).to_have_value("warm")
    pick(page, png("yellow"))
    expect(cards(page, "")).to_contain_text(["yellow"])

    page.locator("#task").select_option("cold")
    expect(page.locator("body")).to_contain_text("south")
    expect(page.locator("#status")).to_have_text("Ready")
    expect(cards(page, "")).to_have_count(0)
    pick(page, png("yellow"))
    expect(cards(page, "")).to_contain_text(["green"])


def test_the_flag_leads_the_cards_the_answer_and_the_sheet(network, visit, download):
    network.aggregator("--normal", "green"), network.gateway("--allow-rules")
    network.serve(colour_model(network.folder / "north", ["red", "green", "blue"]))
    network.wait_until_ready(1)
    data = shade_folder(network.folder / "data", ["red", "green", "blue"])
    assert not run("calibrate", "--url", network.url, "--data", data, cwd=network.folder).returncode
    page = visit(network.url)
    expect(page.locator("#status")).to_have_text("Ready")
    files = {"a.png": "green", "b.png": (130, 125, 0), "c.png": "red"}
    page.set_input_files(
        "#file", [{"name": n, "mimeType": "image/png", "buffer": png(c)} for n, c in files.items()]
    )
    expect(cards(page, ".badge")).to_have_text(["flagged", "flagged", "clear"])
    cards(page, "").first.click()
    expect(page.locator("#answer p").first).to_contain_text("Flagged")
    _, sheet = download(page, "Download the sheet")
    assert [row["flagged"] for row in rows_of(sheet).values()] == ["no", "yes", "yes"]
