"""Snapshots on the dashboard, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.cli.test_snapshots import ridge_site
from tests.colours import shade_folder
from tests.encoders import colour_encoder
from tests.network import run, wait_for

pytestmark = pytest.mark.slow


def test_a_user_sees_the_promoted_snapshot_and_its_report_and_an_admin_all(network, visit):
    folder, keys = network.folder, {}
    for role in "user", "analyst", "admin":
        keys[role] = run(
            "keys", "add", role, "--role", role, "--keys", folder / "keys"
        ).stdout.strip()
    network.aggregator("--encoder", colour_encoder(folder / "encoder").path, "--normal", "green")
    network.gateway("--allow-rules", "--keys", folder / "keys")
    shade_folder(folder / "<b>north", ["red", "green"], 200)
    ridge_site(network, "<b>north", "--share-with", "users")

    def ask(role, method, path):
        headers = {"authorization": f"Bearer {keys[role]}"}
        return network.http.request(method, f"/v1/snapshots/{path}", headers=headers)

    network.http.headers["authorization"] = f"Bearer {keys['admin']}"
    network.wait_until_ready(1)
    for name in "v1", "draft":
        ask("admin", "PUT", name).raise_for_status()
    ask("admin", "POST", "v1/validation").raise_for_status()
    wait_for(lambda: ask("admin", "GET", "v1/validation").raise_for_status().json()["report"])
    ask("admin", "POST", "v1/promotion").raise_for_status()
    assert ask("analyst", "POST", "draft/promotion").status_code == 403
    assert [ask(role, "POST", "v1/export").status_code for role in keys] == [403, 200, 200]
    assert ask("user", "GET", "draft").status_code == 404

    page = visit(network.url)
    for role, names in ("admin", ["draft", "v1"]), ("user", ["v1"]):
        page.locator("#key").fill(keys[role])
        page.locator("#key").press("Enter")
        expect(page.locator("#answering")).to_have_text("Snapshot v1")
        expect(page.locator("#snapshot-list .name")).to_have_text(names)
        expect(page.locator("#snapshot")).to_contain_text("It flags")
        expect(page.locator("#snapshot")).to_contain_text("<b>north")
        if role == "admin":
            page.locator("#snapshot-list button").first.click()
            expect(page.locator("#snapshot")).to_contain_text("It has no report")
        page.locator("#forget").click()
