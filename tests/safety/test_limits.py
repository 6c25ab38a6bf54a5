import contextlib
import gzip
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from coinfer_gateway.origins import origin_check
from coinfer_lab.chaos.oversized import blank_png, json_of
from tests.colours import png
from tests.network import PATIENCE, wait_for
from tests.safety.conftest import JOIN, KEY
from tests.safety.peers import FakeClient, answer, declared
from tests.safety.wire import connect, exchange, reply_on

INFER = "/v2/models/coinfer/infer"


def head(*lines, path="/v1/predict"):
    usual = [f"POST {path} HTTP/1.1", "host: localhost", f"authorization: Bearer {KEY}"]
    return "\r\n".join([*usual, *lines, "", ""]).encode()


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (bytes(1_000_001), 413, "1 MB"),
        (iter([bytes(100_000)] * 11), 413, "1 MB"),
        (json_of(png("red"), 9), 413, "8 images"),
        (blank_png(2001, 2000), 413, "4 megapixels"),
        (json_of(blank_png(2000, 2000), 5), 413, "together"),
        (b"[" * 5000 + b"]" * 5000, 400, "not valid JSON"),
        (b"[" * 900_000, 413, "values"),
        (b"[" + b"0," * 400_000 + b"0]", 413, "values"),
    ],
    ids=["bytes", "chunked", "images", "pixels", "all pixels", "deep", "deeper", "wide"],
)
def test_input_past_a_limit_is_refused(guarded, body, status, cause):
    reply = guarded.http.post("/v1/predict", content=body)
    assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text


def test_input_at_the_limits_is_answered(guarded):
    for body in (json_of(png("red"), 8), json_of(blank_png(2000, 2000), 4)):
        assert guarded.http.post("/v1/predict", content=body).status_code == 200


def test_a_compressed_body_has_the_same_limit(guarded):
    bomb, headers = gzip.compress(bytes(2_000_000)), {"content-encoding": "gzip"}
    assert guarded.http.post(INFER, content=bomb, headers=headers).status_code == 413


def test_a_declared_length_is_refused_before_its_body(guarded):
    assert exchange(guarded, head("content-length: 999999999999")).status == 413
    assert exchange(guarded, head("content-length: 70000", path="/v1/audits")).status == 413
    assert exchange(guarded, head("content-length: " + "0" * 5000)).status == 400


def test_headers_have_a_limit(guarded):
    reply = exchange(guarded, b"GET /healthz HTTP/1.1\r\nx: " + b"a" * 66_000)
    assert (reply.status, "headers" in reply.text) == (413, True)


def test_large_bodies_share_a_budget_that_small_ones_pass(guarded):
    def large():
        return guarded.http.post("/v1/predict", content=bytes(900_000))

    def would_be_shed():
        # It sends no body, which could take the room of one that is still being read.
        with connect(guarded) as probe:
            probe.sendall(head("content-length: 900000\r\nexpect: 100-continue"))
            return probe.recv(12) == b"HTTP/1.1 429"

    with contextlib.ExitStack() as stack:
        for _ in range(4):
            unfinished = stack.enter_context(connect(guarded))
            unfinished.sendall(head("content-length: 770001") + bytes(770_000))
        unfinished = stack.enter_context(connect(guarded))
        unfinished.sendall(head("content-length: 100001") + bytes(100_000))
        wait_for(would_be_shed)
        assert large().headers["retry-after"] == "1"
        assert guarded.predict(png("red")).status_code == 200
        unfinished.sendall(b"\0")
        assert reply_on(unfinished).status in (415, 429)
    wait_for(lambda: large().status_code == 415)


def test_ten_times_the_queue_is_shed_and_the_next_request_is_answered(alone):
    release, replies = threading.Event(), []
    with FakeClient() as slow, ThreadPoolExecutor(20) as users:
        slow.reply = lambda images: release.wait(PATIENCE) and answer(images)
        slow.join(alone.address, declared("slow"), JOIN)
        body = json_of(png("red"), 4)
        for _ in range(20):
            users.submit(lambda: replies.append(alone.http.post("/v1/predict", content=body)))
        wait_for(lambda: len(replies) >= 18)
        release.set()
        wait_for(lambda: len(replies) == 20)
        assert [reply.status_code for reply in replies] == [429] * 18 + [200] * 2
        assert replies[0].headers["retry-after"] == "1"
        assert alone.predict(png("red")).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:8000", "origin": "http://localhost:3000"}, 403),
        ({"host": "rebound.example:8000", "origin": "http://rebound.example:8000"}, 403),
        ({"host": "127.0.0.1.rebound.example"}, 403),
        ({"host": "[broken.example"}, 403),
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "gateway:8000"}, 200),
    ],
)
def test_a_gateway_without_a_key_keeps_other_sites_pages_out(colours, guarded, headers, status):
    request = {"content": png("red"), "headers": headers}
    assert colours.http.post("/v1/predict", **request).status_code == status
    assert guarded.http.post("/v1/predict", **request).status_code == 200


def test_the_operator_can_name_a_host():
    check = origin_check("ai.example.org, Lab.example.org:8000")
    assert check(b"lab.example.org:8000", None) is None
    assert check(b"127.0.0.1:8000", b"https://ai.example.org") is None
