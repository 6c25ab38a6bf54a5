"""The dashboard while services come, freeze and go."""

import re
import signal

import pytest
from playwright.sync_api import expect

from coinfer.transport.addresses import free_port
from tests.colours import colour_folder, colour_model, png
from tests.encoders import colour_encoder
from tests.gateway.dashboard.pages import calibrate, phone, pick, unlock, write
from tests.network import run

KEY = "a-long-enough-secret"
MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>"

pytestmark = pytest.mark.slow


def test_a_locked_network_is_watched_from_empty_to_offline_and_back(visit, network, tmp_path):
    write(tmp_path / "samples", {"00-<i>sky_blue.png": png("blue"), "01-bad.png": b"no image"})
    flags = "--api-key", KEY, "--samples", tmp_path / "samples"
    gateway = network.gateway(*flags)
    gateway.wait_for_log("listens")
    assert network.http.get("/v1/dashboard/samples").status_code == 401
    assert network.http.post("/v1/dashboard/preview?size=8", content=png("red")).status_code == 401
    page = unlock(visit(network.url, **phone()), "wröng")
    answer, activity, trouble = map(page.locator, ["#answer", "#activity", "#trouble"])
    expect(page.locator("#key-error")).to_contain_text("refused")
    gateway.kill()
    unlock(page, KEY)
    expect(trouble).to_contain_text("The gateway does not answer")
    expect(page.locator("#key-error")).to_be_hidden()
    gateway = network.gateway(*flags)
    expect(trouble).to_contain_text(f"aggregator at {network.address}")
    expect(page.locator("#unlock")).to_be_hidden()

    network.aggregator()
    expect(page.locator("#clients")).to_contain_text("No client has joined")
    expect(page.locator("#votes")).to_contain_text("--allow-votes")
    expect(page.locator("#audits")).to_contain_text("--allow-audits")
    expect(page.locator("#samples button")).to_have_text(["<i>sky blue"])
    page.set_input_files("#file", write(tmp_path, {f"{n}.png": png("red") for n in range(4)}))
    expect(page.locator("#hold-up")).to_contain_text("too few clients are ready")
    page.locator("#samples button").click()
    expect(answer.locator(".notice")).to_contain_text("No client is ready")
    expect(answer.locator(".notice")).to_be_in_viewport(ratio=1)

    network.serve(colour_model(tmp_path / "model", ["red", MARKUP]), "--name", "<script>")
    expect(page.locator(".verdict strong")).to_have_text(MARKUP)
    expect(page.locator(".truth")).to_contain_text("<i>sky blue. No ready client holds it.")
    expect(page.locator("#grid b")).to_have_text(["red"] * 4)
    expect(activity).to_contain_text("<script> joined")
    assert page.locator("main script, main [onerror], main i").count() == 0

    gateway.kill()
    expect(activity.locator("li").first).to_contain_text("The gateway is offline")
    expect(page.locator(".tile strong")).to_have_text(["–"] * 5)
    expect(page.locator(".spark svg")).to_have_count(0)
    page.locator("#samples button").click()
    expect(answer).to_contain_text("The gateway does not answer")
    network.gateway(*flags)
    expect(page.locator(".verdict strong")).to_have_text(MARKUP)
    expect(activity).to_contain_text("is back")
    expect(trouble).to_be_hidden()


def test_clients_freeze_leave_and_return(visit, network, tmp_path):
    port = free_port()
    network.aggregator("--encoder", colour_encoder(tmp_path / "encoder").path)
    allowed = "--allow-votes", "--allow-audits", "--allow-rules"
    gateway = network.gateway(*allowed, "--auditor", f"127.0.0.1:{port}")
    # As the paper's recipes do, it lists a class of which it has no image.
    network.serve(colour_model(tmp_path / "stays", ["red", "green", "blue"], counts=[9, 9, 0]))
    leaver = network.serve(colour_model(tmp_path / "leaves", ["green", "blue"]))
    network.wait_until_ready(2)
    calibrate(network)
    page = visit(network.url, "/docs")
    page.clock.install()
    page.goto(network.url)
    answer, votes, error = map(page.locator, ["#answer", "#votes", "#audit-error"])
    expect(page.locator("#tile-classes strong")).to_have_text("3")

    page.get_by_label("What to audit").select_option("leaves")
    page.get_by_role("button", name="Start audit").click()
    expect(error).to_contain_text("auditor")
    expect(error.get_by_role("button", name="Try again")).to_be_visible()
    expect(page.locator("#report")).to_contain_text("auditor")
    places = "--aggregator", network.address, "--state", network.state
    network.start("auditor", "--port", port, *places)
    expect(page.locator("#report")).to_contain_text("No audit yet")
    expect(error).to_be_empty()

    pick(page, png("blue"), "a.png")
    page.get_by_role("radio", name="learned").click()
    expect(page.locator("#rule-note .notice")).to_contain_text("coinfer fit")
    data = colour_folder(tmp_path / "data", ["red", "green", "blue"], 12)
    assert run("fit", "--url", network.url, "--data", data, cwd=tmp_path).returncode == 0
    expect(page.locator("#rule-note .notice")).to_have_count(0)
    page.get_by_role("radio", name="learned").check()
    expect(answer).to_contain_text("rule: learned")
    expect(page.locator(".verdict strong")).to_have_text("blue")
    assert len(set(votes.locator("td:last-child").all_text_contents())) == 2
    page.get_by_role("radio", name="auto").check()
    expect(answer).to_contain_text("rule: auto (blend)")

    gateway.process.send_signal(signal.SIGSTOP)
    pick(page, png("green"), "b.png")
    expect(answer).to_have_text("Asking the network…")
    expect(votes).to_have_text("Waiting for the votes…")
    page.clock.run_for(25_000)
    expect(answer).to_contain_text(re.compile(r"does not answer within 20 seconds.*Try again"))
    gateway.process.send_signal(signal.SIGCONT)
    expect(page.locator(".verdict strong")).to_have_text("green")

    leaver.process.send_signal(signal.SIGSTOP)
    pick(page, png("red"), "c.png")
    expect(answer).to_contain_text(re.compile("1 of . clients? answered"))
    expect(answer).to_contain_text("The calibration is stale")
    leaver.kill()
    expect(page.locator("#activity")).to_contain_text("The class blue is lost")
    expect(page.locator("#tile-classes strong")).to_have_text("2")
    expect(page.locator("#tile-calibration")).to_contain_text(re.compile("Stale.*leaves"))
    page.get_by_role("button", name="Start audit").click()
    expect(error).to_contain_text("The client leaves is not ready, so no audit was started")
    assert network.http.get("/v1/audits").json()["audits"] == []

    network.serve(tmp_path / "leaves")
    expect(page.locator("#activity")).to_contain_text("The class blue is back")
    expect(page.locator("#tile-calibration strong")).to_have_text("Current")
    expect(error).to_be_empty()

    network.client("--name", "private", "--data", data, "--recipe", "ridge", "--epsilon", 8)
    facts = page.locator("#clients tr", has_text="private").locator("td.muted")
    expect(facts).to_have_text(["ridge", "8", "features"])
