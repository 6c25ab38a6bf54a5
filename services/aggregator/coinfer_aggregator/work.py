"""The aggregator's end of a client's `Work` stream."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import grpc
from google.protobuf.message import DecodeError

from coinfer.core.arrays import Tensors, bytes_in
from coinfer.core.lifecycle import race
from coinfer.core.origins import Origins
from coinfer.errors import InvalidInput, Unavailable
from coinfer.federation.links import Reply
from coinfer.transport.failures import Context, unpack_failure
from coinfer.transport.predictions import Chunks, field, predict_request
from coinfer.transport.tensors import unpack_tensors
from coinfer.v1.aggregator_pb2 import AuditOrder, AuditProgress, Order, WorkRequest, WorkResponse

_MOST_JOBS = 64
"""Unanswered at one time, however small they are."""
_KEEP_ALIVE_REST = 0.02


@dataclass(slots=True)
class _Job:
    message: Chunks
    size: int
    reply: asyncio.Future[WorkRequest]


class WorkLink:
    """Jobs wait here until the client has room."""

    def __init__(self, context: Context) -> None:
        self.on_message: Callable[[], None] = lambda: None
        self.closed = asyncio.Event()
        self._context = context
        self._ids = itertools.count(1)
        self._window = 0
        self._unsent: dict[int, _Job] = {}
        self._unanswered: dict[int, _Job] = {}
        self._unanswered_bytes = 0
        self._notices: deque[WorkResponse] = deque()
        self._has_news = asyncio.Event()

    async def predict(
        self, inputs: Tensors, model_id: str, images_after: int, origins: Origins
    ) -> Reply:
        request = field(
            WorkResponse.PREDICT_FIELD_NUMBER, predict_request(inputs, model_id, origins)
        )
        reply = await self._ask(WorkResponse(images_after=images_after), request, bytes_in(inputs))
        return Reply(unpack_tensors(reply.outputs), reply.busy_seconds)

    async def audit(self, order: AuditOrder) -> AuditProgress:
        return (await self._ask_aside(WorkResponse(audit=order))).audit

    async def order(self, kind: str, content: bytes) -> bytes:
        return (
            await self._ask_aside(WorkResponse(order=Order(kind=kind, content=content)))
        ).content

    async def _ask_aside(self, job: WorkResponse) -> WorkRequest:
        try:
            return await self._ask(job, [], 0)
        except asyncio.CancelledError:
            # That is also how a closed stream ends its jobs.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise Unavailable("its stream has closed") from None

    async def _ask(self, head: WorkResponse, rest: Chunks, size: int) -> WorkRequest:
        if self.closed.is_set():
            raise Unavailable("its stream has closed")
        head.id = number = next(self._ids)
        future: asyncio.Future[WorkRequest] = asyncio.get_running_loop().create_future()
        self._unsent[number] = _Job([head.SerializeToString(), *rest], size, future)
        self._has_news.set()
        try:
            reply = await future
        except asyncio.CancelledError:
            if not self._unsent.pop(number, None) and number in self._unanswered:
                self._notify(WorkResponse(id=number, cancel=True))
            raise
        if reply.HasField("failure"):
            raise unpack_failure(reply.failure, longest=300)
        return reply

    async def run(self, ticket: str) -> None:
        """Until either side closes the stream."""
        self._notify(WorkResponse(ticket=ticket))
        try:
            await race(self._write(), self._read(), self.closed.wait())
        finally:
            self.closed.set()
            for job in [*self._unsent.values(), *self._unanswered.values()]:
                job.reply.cancel()

    def _notify(self, notice: WorkResponse) -> None:
        if notice not in self._notices:
            self._notices.append(notice)
            self._has_news.set()

    def _next_message(self) -> bytes | None:
        if self._notices:
            return self._notices.popleft().SerializeToString()
        if not self._unsent or len(self._unanswered) >= _MOST_JOBS:
            return None
        number, job = next(iter(self._unsent.items()))
        if self._unanswered and self._unanswered_bytes + job.size > self._window:
            return None
        self._unanswered[number] = self._unsent.pop(number)
        self._unanswered_bytes += job.size
        message, job.message = b"".join(job.message), []
        return message

    async def _write(self) -> None:
        # The client has gone if a write fails, and the reader ends for the same reason.
        with contextlib.suppress(grpc.aio.BaseError):
            while True:
                await self._has_news.wait()
                self._has_news.clear()
                while (message := self._next_message()) is not None:
                    await self._context.write(message)

    async def _read(self) -> None:
        while isinstance(data := await self._context.read(), bytes):
            try:
                message = WorkRequest.FromString(data)
            except DecodeError:
                raise InvalidInput("the client sent no WorkRequest") from None
            del data
            self.on_message()
            if message.id:
                self._settle(message)
            else:
                self._window = message.window_bytes or self._window
                self._notify(WorkResponse())
                await asyncio.sleep(_KEEP_ALIVE_REST)
            del message  # It may be large, and the next may not come for hours.

    def _settle(self, reply: WorkRequest) -> None:
        if not (job := self._unanswered.pop(reply.id, None)):
            raise InvalidInput(f"the client answered the job {reply.id}, which it does not have")
        self._unanswered_bytes -= job.size
        if not job.reply.done():
            job.reply.set_result(reply)
        if self._unsent:
            self._has_news.set()
