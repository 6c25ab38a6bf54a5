"""The aggregator's end of the work stream, against a client that a test plays."""

import asyncio

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coinfer.core.origins import Origins
from coinfer.errors import InvalidInput, Overloaded, Unavailable
from coinfer.transport.predictions import inputs_of, predict_request
from coinfer.v1.aggregator_pb2 import AuditOrder, WorkRequest, WorkResponse
from coinfer.v1.client_pb2 import PredictRequest
from coinfer.v1.common_pb2 import Failure
from coinfer_aggregator.work import WorkLink
from tests.coinfer.federation.fakes import images, on_virtual_time
from tests.safety.peers import answer

ANN = Origins.of("ann", 1)


class Stream:
    def __init__(self):
        self.sent, self.incoming = [], asyncio.Queue()
        self.read = self.incoming.get

    async def write(self, data):
        self.sent.append(WorkResponse.FromString(data))

    async def say(self, **fields):
        """Returns the ids of what the aggregator sends next; a cancellation's is negative."""
        if fields:
            self.incoming.put_nowait(WorkRequest(**fields).SerializeToString())
        await asyncio.sleep(1)
        sent, self.sent = self.sent, []
        return [-each.id if each.cancel else each.id for each in sent if each.id]


@on_virtual_time
async def test_jobs_keep_to_the_window_and_only_those_that_were_sent_are_cancelled():
    link = WorkLink(stream := Stream())
    running = asyncio.create_task(link.run("ticket"))
    await stream.say(window_bytes=2 * images().nbytes)
    calls = [
        asyncio.create_task(link.predict({"pixels": images()}, "model", 0, ANN)) for _ in range(5)
    ]
    assert await stream.say() == [1, 2]
    calls[0].cancel(), calls[2].cancel()
    assert await stream.say() == [-1]
    assert await stream.say(id=1, failure=Failure(status=499)) == [4]
    assert await stream.say(id=4, outputs=WorkRequest.FromString(answer()).outputs) == [5]
    assert calls[3].result().outputs["probabilities"].shape == (1, 2)
    await stream.say(id=2, failure=Failure(status=429, retry_after_seconds=7))
    assert (type(calls[1].exception()), calls[1].exception().retry_after) == (Overloaded, 7)
    stream.incoming.put_nowait(None)
    await running
    await asyncio.sleep(0)
    assert calls[4].cancelled()


@on_virtual_time
async def test_an_order_fails_when_the_stream_closes():
    link = WorkLink(stream := Stream())
    running = asyncio.create_task(link.run("ticket"))
    order = asyncio.create_task(link.audit(AuditOrder(id="1")))
    assert await stream.say() == [1]
    stream.incoming.put_nowait(None)
    await running
    with pytest.raises(Unavailable):
        await order


@pytest.mark.parametrize("data", [b"\xff\xff", WorkRequest(id=9).SerializeToString()])
@on_virtual_time
async def test_nonsense_ends_the_stream(data):
    link = WorkLink(stream := Stream())
    stream.incoming.put_nowait(data)
    with pytest.raises(InvalidInput):
        await link.run("ticket")
    assert link.closed.is_set()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 200), st.integers(1, 20), st.text(max_size=200))
def test_a_request_in_chunks_is_the_one_that_protobuf_makes(count, size, model_id):
    pixels = np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)[::-1]
    parsed = PredictRequest.FromString(b"".join(predict_request({"pixels": pixels}, model_id, ANN)))
    assert (parsed.model_id, parsed.origins[0].user) == (model_id, "ann")
    np.testing.assert_array_equal(inputs_of(parsed)["pixels"], pixels)
