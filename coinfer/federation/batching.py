"""Concurrent requests share one fan-out, and a lone request waits for nothing.

A request goes out at once if a lane is free. Those that arrive while every lane is busy form the
next batch, so batches grow with the load and there is no timer to tune. A batch costs each client
as much as ten images do, so a second one waits until it has as many requests as the first.

Work is measured in full batches: by images, by bytes of input or by bytes of answers, whichever
is most. A larger request goes in several batches, and callers take turns between them.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from coinfer.core.arrays import bytes_in
from coinfer.core.results import join_results
from coinfer.errors import CoinferError
from coinfer.federation.fairness import FairQueue
from coinfer.federation.requests import Question, Results

BATCH_IMAGES = 256
BATCH_INPUT_BYTES = 4 * 2**20
BATCH_ANSWER_BYTES = 16 * 2**20
BATCH_RESULTS = 1024
_FULL = 1 + 1e-9

_LANES = 2
"""One batch is with the clients while the next is gathered and sent."""
_STALL_SECONDS = 0.25
"""A batch that is out this long gives up its lane, so one slow client holds up no later query."""
_WINDOW = 2.5
"""The most work that is out. More would queue at the clients, where no caller has a fair turn."""
_AGE_SPREAD_SECONDS = 0.5
"""A batch has the deadline of its oldest request, so much younger ones stay out of it."""

Send = Callable[[Sequence[Question], float], Awaitable[Sequence[Results]]]
"""Asks the network about a batch, whose deadline runs from the given time."""


@dataclass(slots=True, eq=False)
class _Job:
    request: Question
    images: int
    cost: float
    """Of one image."""
    since: float
    """When its deadline began: at its arrival, and again whenever a batch of it returns."""
    future: asyncio.Future[list[Results]]
    sent: int = 0
    returned: dict[int, Results] = field(default_factory=dict)
    """By first row."""
    runs: int = 0

    @property
    def next_images(self) -> int:
        return min(self.images - self.sent, max(1, int(_FULL / self.cost)))


@dataclass(slots=True, eq=False)
class _Batch:
    runs: list[tuple[_Job, int, int]]
    """Each with its first row and its end."""
    cost: float
    since: float

    def is_abandoned(self) -> bool:
        return all(job.future.done() for job, _, _ in self.runs)


class Batcher:
    def __init__(
        self,
        send: Send,
        clock: Callable[[], float],
        answer_bytes: Callable[[Question], int] = lambda request: 0,
    ) -> None:
        """`answer_bytes` says how much the answers to one image of a request will take."""
        self._send = send
        self._clock = clock
        self._answer_bytes = answer_bytes
        self._queue: FairQueue[_Job] = FairQueue()
        self._out: dict[_Batch, asyncio.Task[None]] = {}
        self._lanes: dict[_Batch, int] = {}
        """The batches that hold a lane, and the requests in each."""
        self._dispatch_due = False

    async def ask(self, request: Question) -> Results:
        """Raises if the first rule fails. Cancelled, it recalls what nobody else waits for."""
        images = request.images
        cost = max(
            1 / BATCH_IMAGES,
            bytes_in(request.inputs) / images / BATCH_INPUT_BYTES,
            self._answer_bytes(request) / BATCH_ANSWER_BYTES,
        )
        loop = asyncio.get_running_loop()
        job = _Job(request, images, min(cost, 1), self._clock(), loop.create_future())
        self._enqueue(job)
        if not self._dispatch_due:
            # Every request that has been read by now gets into the queue first.
            self._dispatch_due = True
            loop.call_soon(self._dispatch)
        try:
            runs = await job.future
        except BaseException:
            for batch, task in self._out.items():
                if batch.is_abandoned():
                    task.cancel()
            raise
        return runs[0] if len(runs) == 1 else await asyncio.to_thread(_join, runs)

    def _enqueue(self, job: _Job) -> None:
        self._queue.push(job.request.caller, job.next_images * job.cost, job)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        while self._has_turn() and (batch := self._take()):
            task = self._out[batch] = asyncio.create_task(self._run(batch))
            self._lanes[batch] = len(batch.runs)
            task.add_done_callback(lambda _, batch=batch: self._finish(batch))  # type: ignore[misc]

    def _has_turn(self) -> bool:
        return len(self._lanes) < _LANES and len(self._queue) >= sum(self._lanes.values())

    def _take(self) -> _Batch | None:
        room = min(_FULL, _WINDOW - sum(batch.cost for batch in self._out))
        runs: list[tuple[_Job, int, int]] = []
        cost, results, since, form = 0.0, 0, 0.0, None
        while self._queue:
            job = self._queue.peek()
            if job.future.done():
                self._queue.pop()
                continue
            images = job.next_images
            if not runs:
                since, form = job.since, job.request.form
            elif (
                results + job.request.results > BATCH_RESULTS
                or abs(job.since - runs[0][0].since) > _AGE_SPREAD_SECONDS
                or job.request.form != form
            ):
                break
            if cost + images * job.cost > room:
                break
            self._queue.pop()
            runs.append((job, job.sent, job.sent + images))
            cost += images * job.cost
            results += job.request.results
            since = min(since, job.since)
            job.sent += images
            job.runs += 1
            if job.sent < job.images:
                self._enqueue(job)
        return _Batch(runs, cost, since) if runs else None

    async def _run(self, batch: _Batch) -> None:
        stall = asyncio.get_running_loop().call_later(_STALL_SECONDS, self._free_lane, batch)
        requests = [
            job.request if stop - start == job.images else job.request.of_images(slice(start, stop))
            for job, start, stop in batch.runs
        ]
        try:
            replies = await self._send(requests, batch.since)
            now = self._clock()
            for (job, start, _), results in zip(batch.runs, replies, strict=True):
                job.since = now
                _deliver(job, start, results)
        except Exception as error:
            for job, _, _ in batch.runs:
                if not job.future.done():
                    job.future.set_exception(error)
        finally:
            stall.cancel()
        # Before the callers wake to write their replies, so that the clients have work meanwhile.
        self._finish(batch)

    def _finish(self, batch: _Batch) -> None:
        if self._out.pop(batch, None):
            self._free_lane(batch)

    def _free_lane(self, batch: _Batch) -> None:
        self._lanes.pop(batch, None)
        self._dispatch()


def _deliver(job: _Job, start: int, results: Results) -> None:
    if job.future.done():
        return
    job.returned[start] = results
    if isinstance(results[0], CoinferError):
        job.future.set_exception(results[0])
    elif job.sent == job.images and len(job.returned) == job.runs:
        job.future.set_result([job.returned[row] for row in sorted(job.returned)])


def _join(runs: Sequence[Results]) -> Results:
    joined: Results = []
    for of_rule in zip(*runs, strict=True):
        errors = [result for result in of_rule if isinstance(result, CoinferError)]
        joined.append(errors[0] if errors else join_results(of_rule))
    return joined
