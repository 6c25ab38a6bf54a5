import asyncio

import numpy as np

from coinfer.transport.tensors import pack, unpack_pixels
from coinfer.v1.aggregator_pb2 import QueryResponse, Result
from coinfer_gateway.batching import Batcher


class Echo:
    """An aggregator whose probability for an image is its first pixel. It waits to be released."""

    def __init__(self):
        self.batches = []
        self.released = asyncio.Event()

    async def __call__(self, request, arrived):
        values = unpack_pixels(request.pixels)[:, 0, 0, :1].astype(np.float32)
        self.batches.append(len(values))
        await self.released.wait()
        runs = [values[part.start : part.stop] for part in request.parts]
        results = [
            Result(rule=part.rule, probabilities=pack(run), familiarity=pack(run[:, 0]))
            for part, run in zip(request.parts, runs, strict=True)
        ]
        return QueryResponse(labels=["only"], asked=1, answered=["one"], results=results)


def image(value, size=2):
    return np.full((1, size, size, 3), value, np.uint8)


def test_a_lone_request_goes_out_at_once():
    async def scenario():
        echo = Echo()
        asking = asyncio.create_task(Batcher(echo).ask(image(7)))
        for _ in range(4):
            await asyncio.sleep(0)
        assert echo.batches == [1]
        echo.released.set()
        assert (await asking).probabilities.item() == 7

    asyncio.run(scenario())


def test_a_few_requests_wait_for_a_large_batch_to_return_and_then_go_together():
    async def scenario():
        echo = Echo()
        batcher, tasks = Batcher(echo), []
        for burst in (5, 1, 1):
            tasks += [asyncio.create_task(batcher.ask(image(1))) for _ in range(burst)]
            for _ in range(4):
                await asyncio.sleep(0)
        echo.released.set()
        await asyncio.gather(*tasks)
        assert echo.batches == [5, 2]

    asyncio.run(scenario())


def test_waiting_requests_share_a_batch_that_survives_a_caller_who_leaves():
    async def scenario():
        echo = Echo()
        batcher = Batcher(echo)
        sizes = [2] * 19 + [4]
        tasks = [
            asyncio.create_task(batcher.ask(image(number, size), "ab"[number % 2]))
            for number, size in enumerate(sizes)
        ]
        while not echo.batches:
            await asyncio.sleep(0)
        tasks[0].cancel()
        tasks[9].cancel()
        echo.released.set()
        await asyncio.wait(tasks)
        for number, task in enumerate(tasks):
            if number not in (0, 9):
                outcome = task.result()
                assert (outcome.probabilities.item(), outcome.rule) == (number, "ab"[number % 2])
        assert len(echo.batches) <= 4

    asyncio.run(scenario())


def test_a_batch_keeps_to_the_parts_that_an_aggregator_takes():
    async def scenario():
        echo = Echo()
        echo.released.set()
        batcher, rules = Batcher(echo), tuple("abcdefghij")
        await asyncio.gather(*(batcher.compare(image(1), rules, explain=True) for _ in range(150)))
        assert echo.batches == [102, 48]

    asyncio.run(scenario())
