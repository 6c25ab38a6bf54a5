"""Choosing among tasks on the dashboard, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.colours import colour_model, png
from tests.gateway.dashboard.pages import cards, pick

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
