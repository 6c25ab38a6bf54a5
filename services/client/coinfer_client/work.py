"""The client's end of a `Work` stream: jobs come down it, and each gets one reply."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial

import grpc

from coinfer.core.lifecycle import race
from coinfer.errors import CoinferError, Forbidden, Unavailable
from coinfer.transport.failures import CALLER_LEFT, pack_failure
from coinfer.transport.tensors import pack_tensors
from coinfer.v1.aggregator_pb2 import AuditOrder, AuditProgress, WorkRequest, WorkResponse
from coinfer.v1.common_pb2 import Failure
from coinfer_client.servicer import Predictor
from coinfer_client.sharing import Sharer

log = logging.getLogger(__name__)

Auditor = Callable[[AuditOrder], AuditProgress]
_WINDOW_BYTES = 3 * 2**20
"""Fills a link of 100 Mbit/s and 240 ms, and is little to throw away when a query is cancelled."""
_BUSY_STEP = 0.02
_QUICK_SECONDS = 0.02
_IDLE_SECONDS = 15.0
"""A proxy ends a stream on which nothing is said, commonly after a minute."""


class WorkStream:
    def __init__(
        self,
        call: grpc.aio.StreamStreamCall[WorkRequest, WorkResponse],
        predictor: Predictor,
        auditor: Auditor | None,
        sharer: Sharer,
    ) -> None:
        self.on_message: Callable[[], None] = lambda: None
        self._call = call
        self._predictor = predictor
        self._auditor = auditor
        self._sharer = sharer
        self._jobs: dict[int, asyncio.Task[WorkRequest]] = {}
        self._replies: asyncio.Queue[WorkRequest] = asyncio.Queue()
        self._replies.put_nowait(WorkRequest(window_bytes=_WINDOW_BYTES))
        self._writing = asyncio.Lock()
        """Concurrent writes would kill the stream."""
        self._quick_bytes = 0
        """A job up to this size is done by the reader, as handing it on would add a fifth."""

    async def ticket(self) -> str:
        if not isinstance(first := await self._call.read(), WorkResponse):
            raise Unavailable("the aggregator has stopped")
        return first.ticket

    async def run(self) -> None:
        """Until the aggregator ends the stream."""
        try:
            await race(self._read(), self._write(), self._keep_open())
        finally:
            for job in self._jobs.values():
                job.cancel()

    def keep_alive(self) -> None:
        if self._replies.empty():
            self._replies.put_nowait(WorkRequest())

    async def _keep_open(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_SECONDS)
            self.keep_alive()

    async def _read(self) -> None:
        while isinstance(message := await self._call.read(), WorkResponse):
            self.on_message()
            if message.cancel and message.id in self._jobs:
                self._jobs[message.id].cancel()
            elif message.id and not message.cancel:
                is_order = message.HasField("order")
                route = "Audit" if message.HasField("audit") else "Order" if is_order else "Predict"
                size, started = message.ByteSize(), time.perf_counter()
                finish = partial(self._finish, message.id, route, size, started)
                is_quick = size <= self._quick_bytes and not is_order
                if is_quick and not (self._jobs or self._writing.locked()):
                    await self._send(finish(await self._do(message)))
                else:
                    job = self._jobs[message.id] = asyncio.create_task(self._do(message))
                    job.add_done_callback(partial(self._enqueue, finish))

    async def _write(self) -> None:
        while True:
            await self._send(await self._replies.get())

    async def _send(self, reply: WorkRequest) -> None:
        # If the stream has ended, the reader learns why.
        with contextlib.suppress(asyncio.InvalidStateError, grpc.aio.AioRpcError):
            async with self._writing:
                await self._call.write(reply)

    async def _do(self, job: WorkResponse) -> WorkRequest:
        try:
            if job.HasField("audit"):
                if not self._auditor:
                    raise Forbidden("this client takes no audits; its site can pass --allow-audits")
                return WorkRequest(audit=self._auditor(job.audit))
            if job.HasField("order"):
                return WorkRequest(content=await self._sharer.do(job.order.kind, job.order.content))
            outputs, _ = await self._predictor.answer(job.predict, job.images_after)
            return WorkRequest(outputs=pack_tensors(outputs))
        except CoinferError as error:
            return WorkRequest(failure=pack_failure(error))
        except Exception:
            log.exception("a query failed")
            return WorkRequest(failure=Failure(status=500, message="see the client's log"))

    def _enqueue(
        self, finish: Callable[[WorkRequest], WorkRequest], job: asyncio.Task[WorkRequest]
    ) -> None:
        cancelled = job.cancelled()
        reply = WorkRequest(failure=Failure(status=CALLER_LEFT)) if cancelled else job.result()
        self._replies.put_nowait(finish(reply))

    def _finish(
        self, number: int, route: str, size: int, started: float, reply: WorkRequest
    ) -> WorkRequest:
        self._jobs.pop(number, None)
        seconds = time.perf_counter() - started
        reply.id, reply.busy_seconds = number, seconds - seconds % _BUSY_STEP
        self._predictor.metrics.record(route, reply.failure.status or 200, seconds)
        if reply.outputs:
            self._quick_bytes = int(size * _QUICK_SECONDS / seconds)
        return reply
