"""Concurrent requests share one fan-out, and a lone request waits for nothing.

A request goes out at once if a lane is free. Those that arrive while every lane is busy form the
next batch, so batches grow with the load and there is no timer to tune. A batch costs each client
as much as ten images do, so a second one waits until it has as many requests as the first.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import numpy as np

from coinfer.core.arrays import Floats, Pixels
from coinfer.errors import CoinferError, error_for_status
from coinfer.transport.channels import MAX_PARTS
from coinfer.transport.tensors import pack, unpack_floats
from coinfer.v1.aggregator_pb2 import Part, QueryRequest, QueryResponse, Vote

_LANES = 2
"""One batch is with the clients while the next is gathered and sent."""
_STALL_SECONDS = 0.25
"""A batch that is out this long gives up its lane, so one slow client holds up no later query."""
_BATCH_IMAGES = 256

Send = Callable[[QueryRequest, float], Awaitable[QueryResponse]]


@dataclass(frozen=True, slots=True)
class Outcome:
    """One rule's result for one request."""

    rule: str
    labels: Sequence[str]
    asked: int
    answered: int
    probabilities: Floats
    """[images, classes]"""
    familiarity: Floats
    """[images]"""
    votes: Sequence[Vote]


@dataclass(slots=True)
class _Entry:
    pixels: Pixels
    rules: tuple[str, ...]
    explain: bool
    arrived: float
    future: asyncio.Future[list[Outcome | CoinferError]]


class Batcher:
    def __init__(self, send: Send, on_batch: Callable[[int], None] = lambda images: None) -> None:
        self._send = send
        self._on_batch = on_batch
        self._queue: deque[_Entry] = deque()
        self._lanes: dict[asyncio.Task[None], int] = {}
        """The batches that are out, and the requests in each."""
        self._running: set[asyncio.Task[None]] = set()

    async def ask(self, pixels: Pixels, rule: str = "", explain: bool = False) -> Outcome:
        """The network's answer for `pixels: [images, size, size, 3]`."""
        (outcome,) = await self.compare(pixels, (rule,), explain)
        if isinstance(outcome, CoinferError):
            raise outcome
        return outcome

    async def compare(
        self, pixels: Pixels, rules: tuple[str, ...], explain: bool = False
    ) -> list[Outcome | CoinferError]:
        """Several rules on the same answers. Only the first carries the votes."""
        future: asyncio.Future[list[Outcome | CoinferError]] = asyncio.Future()
        self._queue.append(_Entry(pixels, rules, explain, time.monotonic(), future))
        # Every request that has been read by now gets into the queue first.
        future.get_loop().call_soon(self._dispatch)
        return await future

    def _dispatch(self) -> None:
        while self._has_turn() and (batch := self._take()):
            task = asyncio.create_task(self._run(batch))
            self._lanes[task] = len(batch)
            self._running.add(task)
            task.add_done_callback(self._running.discard)

    def _has_turn(self) -> bool:
        return len(self._lanes) < _LANES and len(self._queue) >= sum(self._lanes.values())

    def _take(self) -> list[_Entry]:
        batch: list[_Entry] = []
        images = parts = 0
        while self._queue:
            entry = self._queue[0]
            if batch and (
                images + len(entry.pixels) > _BATCH_IMAGES
                or parts + len(entry.rules) > MAX_PARTS
                or entry.pixels.shape[1:] != batch[0].pixels.shape[1:]
            ):
                break
            self._queue.popleft()
            if not entry.future.done():
                batch.append(entry)
                images += len(entry.pixels)
                parts += len(entry.rules)
        return batch

    def _free_lane(self, task: asyncio.Task[None]) -> None:
        self._lanes.pop(task, None)
        self._dispatch()

    async def _run(self, batch: list[_Entry]) -> None:
        task = asyncio.current_task()
        assert task
        stall = asyncio.get_running_loop().call_later(_STALL_SECONDS, self._free_lane, task)
        arrived = batch[0].arrived
        try:
            request, places = _merge(batch)
            self._on_batch(request.pixels.shape[0])
            _deliver(await self._send(request, arrived), batch, places)
        except Exception as error:
            for entry in batch:
                if not entry.future.done():
                    entry.future.set_exception(error)
        finally:
            stall.cancel()
            self._free_lane(task)


def _merge(batch: list[_Entry]) -> tuple[QueryRequest, list[tuple[int, int]]]:
    """One query, and each entry's first part and first row in it. Like requests share parts."""
    batch.sort(key=lambda entry: (entry.explain, entry.rules))
    parts: list[Part] = []
    places = []
    start = 0
    previous: _Entry | None = None
    for entry in batch:
        if previous is None or entry.explain or entry.rules != previous.rules:
            parts += [
                Part(start=start, rule=rule, explain=entry.explain and not position)
                for position, rule in enumerate(entry.rules)
            ]
        first = len(parts) - len(entry.rules)
        places.append((first, start - parts[first].start))
        start += len(entry.pixels)
        for part in parts[first:]:
            part.stop = start
        previous = entry
    pixels = np.concatenate([entry.pixels for entry in batch])
    return QueryRequest(pixels=pack(pixels), parts=parts), places


def _deliver(response: QueryResponse, batch: list[_Entry], places: list[tuple[int, int]]) -> None:
    network = list(response.labels), response.asked, len(response.answered)
    results = [
        error_for_status(result.failure.status, result.failure.message)
        if result.HasField("failure")
        else Outcome(
            result.rule,
            *network,
            unpack_floats(result.probabilities),
            unpack_floats(result.familiarity),
            list(result.votes),
        )
        for result in response.results
    ]
    for entry, (first, row) in zip(batch, places, strict=True):
        rows = slice(row, row + len(entry.pixels))
        if not entry.future.done():
            entry.future.set_result(
                [
                    Outcome(r.rule, *network, r.probabilities[rows], r.familiarity[rows], r.votes)
                    if isinstance(r, Outcome)
                    else r
                    for r in results[first : first + len(entry.rules)]
                ]
            )
