import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from coinfer.accounts.keys import add_key
from coinfer.accounts.users import User
from coinfer.core.audits import Audit
from coinfer.datasets.catalog import open_source
from coinfer.transport.addresses import free_port
from coinfer_cli.launcher.sample import write_samples
from tests.colours import colour_folder, colour_model, png, trained_on
from tests.gateway.dashboard.pages import BACKTICKS, BROWSER, MELANOMAS, calibrate, unlock
from tests.network import PATIENCE, Network, wait_for

TIMEOUT = PATIENCE * 250
expect.set_options(timeout=TIMEOUT)

_PROGRAMS = {
    "chromium": ["chromium", "chromium-browser", "google-chrome"],
    "firefox": ["firefox-esr", "firefox"],
}
# Playwright's profile switches off updates and reports. Whatever is left has nowhere to go.
_QUIET_FIREFOX = {
    "toolkit.telemetry.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.dns.disabled": True,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    program = next(filter(None, map(shutil.which, _PROGRAMS[BROWSER])), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{BROWSER} is not on the PATH")
    # This channel drives an ordinary Firefox, by WebDriver BiDi.
    folder = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    firefox = {"channel": "moz-firefox", "firefox_user_prefs": _QUIET_FIREFOX | folder}
    with sync_playwright() as playwright:
        options = firefox if BROWSER == "firefox" else {}
        browser = playwright[BROWSER].launch(
            executable_path=program, downloads_path=downloads, **options
        )
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a page. A script error, a policy violation or a foreign request fails the test."""
    faults, pages = [], []

    def confirm(dialog):
        if dialog.type == "alert":
            faults.append(dialog.message)
        dialog.accept()

    def visit(url, path="/", **options):
        page = browser.new_page(**options)
        page.set_default_timeout(TIMEOUT)
        pages.append(page)
        own = (url, f"blob:{url}", "data:")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", confirm)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(url + path)
        return page

    yield visit
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture
def download(downloads):
    """Clicks a button, and gives the name and the bytes of the file that it saves."""

    def download(page, button):
        if BROWSER == "chromium":
            with page.expect_download() as saved:
                page.get_by_role("button", name=button).click()
            return saved.value.suggested_filename, saved.value.path().read_bytes()
        # Firefox saves the file, and does not tell Playwright.
        before = set(downloads.iterdir())
        page.get_by_role("button", name=button).click()

        def finished():
            new = set(downloads.iterdir()) - before
            return [path for path in new if path.suffix != ".part" and path.stat().st_size]

        (path,) = wait_for(finished)
        return path.name, path.read_bytes()

    return download


def _write_audits(folder):
    """One old `leaks`, and then 35 audits of an earlier model of another client."""
    sample = Path(__file__).parents[2] / "compatibility" / "samples" / "audit-1.json"
    report = Audit.model_validate_json(sample.read_bytes()).report
    combined = report.model_copy(update={"verdict": "too little data"})
    folder.mkdir()
    for number in range(36):
        client, verdict = (BACKTICKS, "no leak found") if number else ("east", "leaks")
        own = {"client": client, "verdict": verdict, "models": {client: "earlier"}}
        created = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number)
        audit = Audit(id=f"{created:%Y%m%d}", client=client, created=created)
        audit = audit.done(report.model_copy(update=own | {"network": combined}))
        (folder / f"{audit.id}.json").write_text(audit.model_dump_json())


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """A calibrated network with keys, samples and audits.

    Red, green and blue are `sure`, black is `unsure` between the melanomas, and white is `unknown`.
    """
    folder = tmp_path_factory.mktemp("clinic")
    data = colour_folder(folder / "data", ["green", "red"], images=240)
    north = trained_on(colour_model(folder / "north", ["green", "red"]), data, range(1, 480, 2))
    other = colour_model(folder / "other", ["green", "blue", *MELANOMAS], size=16)
    for label, colour in {"red": "red", "blue": "green", MELANOMAS[0]: (0, 0, 0)}.items():
        for split in ("train", "test"):
            (folder / "known" / split / label).mkdir(parents=True)
            (folder / "known" / split / label / "1.png").write_bytes(png(colour))
    write_samples(open_source(str(folder / "known")), folder / "samples")
    _write_audits(folder / "reports")
    users = [User("ada", "admin"), User("desk"), User("trial", quota=2)]
    with Network(folder) as network:
        network.keys = {user.name: add_key(folder / "keys", user) for user in users}
        network.http.headers["authorization"] = f"Bearer {network.keys['ada']}"
        port = free_port()
        network.aggregator()
        allowed = "--allow-votes", "--allow-audits", "--allow-rules", "--keys", folder / "keys"
        network.gateway(*allowed, "--auditor", f"127.0.0.1:{port}", "--samples", folder / "samples")
        network.serve(north)
        network.serve(other, "--name", BACKTICKS)
        places = "--aggregator", network.address, "--reports", folder / "reports"
        network.start("auditor", "--port", port, "--model", north, "--data", data, *places)
        network.wait_until_ready(2)
        calibrate(network)
        wait_for(lambda: network.http.post("/v1/audits", json={"client": "-"}).status_code == 404)
        yield network


@pytest.fixture
def desk(visit, clinic):
    """Opens the clinic's page with a user's key."""

    def desk(user="ada", **options):
        page = unlock(visit(clinic.url, **options), clinic.keys[user])
        expect(page.locator("#status")).to_have_text("Ready")
        return page

    return desk
