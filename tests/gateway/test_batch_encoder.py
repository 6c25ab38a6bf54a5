import asyncio
import threading

import numpy as np
import pytest

from coinfer_gateway.encoding import BatchEncoder
from tests.network import PATIENCE


class Encoder:
    """An image's feature is its grey. It works only while `open` is set, and fails on white."""

    folder, size, batch = None, 4, 1

    def __init__(self):
        self.batches, self.open = [], threading.Event()

    def encode(self, pixels):
        self.open.wait(PATIENCE)
        self.batches.append(greys := pixels[:, 0, 0, 0].tolist())
        if 255 in greys:
            raise RuntimeError("white")
        return np.float32(greys)[:, None]


def encoded(*requests, cancel=None):
    """Each request is a caller and its greys. All are queued while the first is being encoded."""

    async def scenario():
        batcher, tasks = BatchEncoder(encoder, threads=1), []
        for caller, greys in requests:
            pixels = np.broadcast_to(np.uint8(greys)[:, None, None, None], (len(greys), 8, 8, 3))
            tasks.append(asyncio.create_task(batcher.encode(caller, pixels)))
            await asyncio.sleep(0)
        if cancel is not None:
            tasks[cancel].cancel()
            await asyncio.sleep(0)
        encoder.open.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    encoder = Encoder()
    return asyncio.run(scenario()), encoder.batches


def test_a_lone_image_starts_at_once_and_those_that_wait_go_together():
    results, batches = encoded(("a", [1]), ("b", [2, 3]), ("c", [4]))
    assert [each.ravel().tolist() for each in results] == [[1], [2, 3], [4]]
    assert [sorted(batch) for batch in batches] == [[1], [2, 3, 4]]


def test_a_light_caller_does_not_wait_for_all_of_a_heavy_one():
    results, batches = encoded(("heavy", range(100)), ("light", [200]))
    assert results[0].ravel().tolist() == list(range(100))
    assert 200 in batches[1]


def test_a_cancelled_request_is_not_encoded():
    _, batches = encoded(("a", [1]), ("b", range(10, 90)), ("c", [2]), cancel=1)
    assert batches == [[1], [2]]


def test_a_failure_reaches_its_own_batch_alone():
    (failed, later), _ = encoded(("a", [255]), ("b", [2]))
    assert (str(failed), later.item()) == ("white", pytest.approx(2))
