import math
import threading

import pytest

from coinfer.v1.aggregator_pb2 import WorkRequest
from tests.colours import png
from tests.network import PATIENCE, wait_for
from tests.safety.conftest import JOIN
from tests.safety.peers import FakeClient, answer, declared

NAN = math.nan


@pytest.mark.parametrize(
    ("reason", "reply"),
    [
        ("probabilities", answer(probabilities=(NAN, 1))),
        ("probabilities", answer(probabilities=(-0.5, 1.5))),
        ("probabilities", answer(probabilities=(0.9, 0.9))),
        ("confidence", answer(confidence=1.5)),
        ("confidence", answer(confidence=NAN)),
        ("evidence", answer(evidence=(5, -1))),
        ("evidence", answer(evidence=(-math.inf, -1))),
        ("shape", answer(images=2)),
        ("shape", answer(probabilities=(0.5, 0.25, 0.25))),
        ("shape", answer(evidence=(-1,))),
        ("shape", b""),
        (
            "error",
            WorkRequest(failure={"status": 4444, "message": "no" * 5000}).SerializeToString(),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_dropped_and_counted(alone, reason, reply):
    honest = alone.predict(png("red")).json()["predictions"]
    with FakeClient() as client:
        client.reply = lambda images: reply
        client.join(alone.address, declared("bad"), JOIN)
        result = alone.predict(png("red")).json()
        assert (result["asked"], result["answered"], result["predictions"]) == (2, 1, honest)
        failures = "coinfer_aggregator_client_failures_total"
        assert alone.services[0].metrics[failures, "bad", reason] == 1
    assert "Traceback" not in alone.services[0].log


def test_a_client_that_keeps_failing_is_set_aside_and_tried_without_users(alone):
    with FakeClient() as client:
        client.reply = lambda images: answer(images, confidence=2)
        client.join(alone.address, declared("bad"), JOIN)
        assert [alone.predict(png("red")).json()["asked"] for _ in range(4)] == [2, 2, 2, 1]
        wait_for(lambda: alone.clients()["bad"]["state"] == "suspended")
        client.reply = lambda images: answer(images)
        alone.wait_until_ready(2)
        assert client.calls >= 4
        assert alone.predict(png("red")).json()["answered"] == 2


def test_a_sole_client_that_never_answers_is_set_aside(network):
    network.aggregator("--deadline", 0.3).wait_for_log("listens")
    network.gateway()
    release = threading.Event()
    with FakeClient() as mute:
        mute.reply = lambda images: release.wait(PATIENCE) and answer(images)
        assert mute.join(network.address, declared("mute")) is None
        network.wait_until_ready(1)
        wait_for(lambda: network.predict(png("red")).status_code == 503)
        assert network.clients()["mute"]["state"] == "suspended"
        release.set()
        wait_for(lambda: network.predict(png("red")).is_success)
