"""Heavy callers, large replies and a stalled link, through real processes."""

import contextlib
import resource
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton

from coinfer_lab.chaos.oversized import json_of
from tests.colours import png
from tests.network import PATIENCE, Network, series, wait_for
from tests.safety.peers import FakeClient, answer, declared
from tests.safety.wire import connect


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("load")) as network:
        network.aggregator("--deadline", 120)
        network.gateway("--max-megabytes", 2, "--allow-votes")
        wait_for(lambda: "following" in network.services[1].log)
        yield network


@pytest.fixture
def join(empty):
    with contextlib.ExitStack() as stack:
        count = 0

        def join(name, **model):
            nonlocal count
            client = stack.enter_context(FakeClient())
            assert client.join(empty.address, declared(name, **model)) is None
            empty.wait_until_ready(count := count + 1)
            return client

        yield join
    wait_for(lambda: not empty.clients())


def metric(network, name):
    return series(f"{network.url}/metrics")[f"coinfer_gateway_{name}",]


def head(length):
    return b"POST /v1/predict HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % length


def test_a_single_image_is_served_while_four_connections_fill_the_queue(empty, join):
    release = threading.Event()
    join("slow").reply = lambda images: release.wait(PATIENCE) and answer(images)
    with ThreadPoolExecutor(5) as users:
        body = json_of(png("red"), 256)
        heavy = [users.submit(empty.http.post, "/v1/predict", content=body) for _ in range(4)]
        wait_for(lambda: metric(empty, "queued_images") == 1024)
        assert empty.http.post("/v1/predict", content=body).status_code == 429
        light = users.submit(empty.predict, png("red"))
        wait_for(lambda: light.done() or metric(empty, "queued_images") == 1025)
        release.set()
    assert [reply.result().status_code for reply in (light, *heavy)] == [200] * 5


def test_a_hang_up_cancels_the_work_as_far_as_the_client(empty, join):
    client = join("slow")
    client.reply = lambda images: None
    body = json_of(png("red"), 256) + b" " * 500_000
    with connect(empty) as caller:
        caller.sendall(head(len(body)) + body)
        wait_for(lambda: client.calls)
    wait_for(lambda: client.cancelled)
    assert metric(empty, "queued_images") == 0


def test_photos_are_served_beside_uploads_that_stall_just_short_of_the_limit(empty, join):
    join("one")

    def is_full():
        with connect(empty) as probe:
            probe.sendall(head(2_000_000)[:-2] + b"expect: 100-continue\r\n\r\n")
            return probe.recv(12) == b"HTTP/1.1 429"

    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(connect(empty)).sendall(head(2_000_000) + bytes(1_999_000))
        wait_for(is_full)
        for _ in range(3):
            assert empty.predict(png("red") + bytes(600_000)).status_code == 200


def test_twenty_thousand_classes_go_in_several_batches_and_come_back_whole(empty, join):
    likely = np.r_[0.5, np.full(9999, 0.5 / 9999)]
    for name, count in (("a", 9), ("b", 1)):
        labels = [f"{name}{number}" for number in range(10_000)]
        client = join(name, labels=labels, counts=[count] * 10_000)
        client.reply = lambda images: answer(images, likely, 0.5, np.log(likely))
    before = metric(empty, "batch_images_count")
    reply = empty.http.post("/v1/predict?top_k=1&explain=true", content=json_of(png("red"), 50))
    assert metric(empty, "batch_images_count") == before + 2
    votes = [[vote["label"] for vote in row["votes"]] for row in reply.json()["predictions"]]
    assert votes == [["a0", "b0"]] * 50

    reply = empty.predict(png("red"), png("red"))
    assert reply.headers["transfer-encoding"] == "chunked"
    first, second = reply.json()["predictions"]
    assert (first == second, len(first["probabilities"])) == (True, 20_000)
    reply = empty.http.post("/v1/compare?answers=true", content=json_of(png("red"), 3)).json()
    assert np.allclose(reply["answers"][1]["probabilities"], [likely] * 3)
    assert reply["rules"]["auto"]["labels"] == [first["label"]] * 3

    pixels = triton.InferInput("pixels", [2, 1, 1, 3], "UINT8")
    pixels.set_data_from_numpy(np.zeros((2, 1, 1, 3), np.uint8))
    with triton.InferenceServerClient(empty.url[7:], network_timeout=PATIENCE) as client:
        for binary in (True, False):
            outputs = [triton.InferRequestedOutput("probabilities", binary)]
            result = client.infer("coinfer", [pixels], outputs=outputs).as_numpy("probabilities")
            assert result.shape == (2, 20_000)
            assert result.max() == pytest.approx(first["probability"])


@contextlib.contextmanager
def relay(target, flowing):
    """Passes connections on to a loopback address while `flowing` is set. Yields its own."""
    peers, done = {}, threading.Event()

    def serve():
        while not done.is_set():
            for ready in select.select([listener, *peers], [], [], 0.05)[0]:
                flowing.wait()
                if ready is listener:
                    near, far = listener.accept()[0], socket.create_connection(target.split(":"))
                    peers.update({near: far, far: near})
                elif data := ready.recv(65536):
                    peers[ready].sendall(data)
                else:
                    del peers[ready]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        done.set()
        thread.join()


def test_a_stalled_link_fails_no_query_within_its_deadline(empty, join, network):
    join("one")
    (flowing := threading.Event()).set()
    with relay(empty.address, flowing) as network.address, ThreadPoolExecutor(6) as users:
        network.gateway()
        network.wait_until_ready(1)
        flowing.clear()
        replies = []
        for _ in range(6):
            replies.append(users.submit(network.predict, png("red")))
            time.sleep(1)
        flowing.set()
        assert [reply.result().status_code for reply in replies] == [200] * 6


def test_idle_connections_never_use_up_the_gateways_files(empty, join, network):
    join("one")
    gateway = network.gateway("--aggregator", empty.address)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE, (200, 200))
    gateway.wait_for_log("following")
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            idle = stack.enter_context(connect(network))
        idle.sendall(b"GET /readyz HTTP/1.1\r\n\r\n")
        assert idle.recv(12) == b"HTTP/1.1 200"
        assert network.predict(png("red")).status_code == 200
