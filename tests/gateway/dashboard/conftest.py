import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.network import PATIENCE

expect.set_options(timeout=PATIENCE * 250)


@pytest.fixture(scope="module")
def browser():
    names = ["chromium", "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a page. A script error, a policy violation or a foreign request fails the test."""
    faults, pages = [], []

    def visit(url, path="/", **options):
        page = browser.new_page(**options)
        page.set_default_timeout(PATIENCE * 250)
        pages.append(page)
        own = (url, f"blob:{url}", "data:")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(url + path)
        return page

    yield visit
    for page in pages:
        page.close()
    assert not faults
