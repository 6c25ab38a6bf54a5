"""The two ways to reach a client: down the stream that it opened, or by calling it back."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import grpc
from google.protobuf.message import DecodeError
from pydantic import SecretStr

from coinfer.core.arrays import ModelInput
from coinfer.core.lifecycle import race
from coinfer.core.origins import NO_ORIGINS, Origins
from coinfer.errors import InvalidInput, Unavailable, error_for_status
from coinfer.federation.links import Reply
from coinfer.transport.channels import credentials, open_channel
from coinfer.transport.chunks import Chunks, field, predict_request
from coinfer.transport.status import Context, from_rpc
from coinfer.transport.tensors import unpack_answer
from coinfer.transport.tls.identity import read_bundle
from coinfer.v1.aggregator_pb2 import AuditOrder, AuditProgress, WorkRequest, WorkResponse
from coinfer.v1.client_pb2 import PredictResponse

_MOST_TASKS = 64
"""Unanswered at one time, however small they are."""
_KEEP_ALIVE_REST = 0.02
_IDLE_STREAMS = 8


@dataclass(slots=True)
class _Task:
    message: Chunks
    size: int
    reply: asyncio.Future[WorkRequest]


class WorkLink:
    """The aggregator's end of a `Work` stream. Tasks wait here until the client has room."""

    def __init__(self, context: Context) -> None:
        self.on_message: Callable[[], None] = lambda: None
        self.closed = asyncio.Event()
        self._context = context
        self._ids = itertools.count(1)
        self._window = 0
        self._unsent: dict[int, _Task] = {}
        self._unanswered: dict[int, _Task] = {}
        self._unanswered_bytes = 0
        self._notices: deque[WorkResponse] = deque()
        self._has_news = asyncio.Event()

    async def predict(
        self,
        inputs: ModelInput,
        model_id: str,
        images_after: int = 0,
        origins: Origins = NO_ORIGINS,
    ) -> Reply:
        request = field(
            WorkResponse.PREDICT_FIELD_NUMBER, predict_request(inputs, model_id, origins)
        )
        reply = await self._ask(WorkResponse(images_after=images_after), request, inputs.nbytes)
        return Reply(unpack_answer(reply.answer), reply.busy_seconds)

    async def audit(self, order: AuditOrder) -> AuditProgress:
        try:
            return (await self._ask(WorkResponse(audit=order), [], 0)).audit
        except asyncio.CancelledError:
            # That is also how a closed stream ends its tasks.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise Unavailable("its stream has closed") from None

    async def _ask(self, head: WorkResponse, rest: Chunks, size: int) -> WorkRequest:
        if self.closed.is_set():
            raise Unavailable("its stream has closed")
        head.id = number = next(self._ids)
        future: asyncio.Future[WorkRequest] = asyncio.get_running_loop().create_future()
        self._unsent[number] = _Task([head.SerializeToString(), *rest], size, future)
        self._has_news.set()
        try:
            reply = await future
        except asyncio.CancelledError:
            if not self._unsent.pop(number, None) and number in self._unanswered:
                self._notify(WorkResponse(id=number, cancel=True))
            raise
        if reply.HasField("failure"):
            failure = reply.failure
            wait = failure.retry_after_seconds if 0 < failure.retry_after_seconds < 1e9 else None
            raise error_for_status(failure.status, failure.message[:300], wait)
        return reply

    async def run(self, ticket: str) -> None:
        """Until either side closes the stream."""
        self._notify(WorkResponse(ticket=ticket))
        try:
            await race(self._write(), self._read(), self.closed.wait())
        finally:
            self.closed.set()
            for task in [*self._unsent.values(), *self._unanswered.values()]:
                task.reply.cancel()

    async def close(self) -> None:
        self.closed.set()

    def _notify(self, notice: WorkResponse) -> None:
        if notice not in self._notices:
            self._notices.append(notice)
            self._has_news.set()

    def _next_message(self) -> bytes | None:
        if self._notices:
            return self._notices.popleft().SerializeToString()
        if not self._unsent or len(self._unanswered) >= _MOST_TASKS:
            return None
        number, task = next(iter(self._unsent.items()))
        if self._unanswered and self._unanswered_bytes + task.size > self._window:
            return None
        self._unanswered[number] = self._unsent.pop(number)
        self._unanswered_bytes += task.size
        message, task.message = b"".join(task.message), []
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
        if not (task := self._unanswered.pop(reply.id, None)):
            raise InvalidInput(f"the client answered the task {reply.id}, which it does not have")
        self._unanswered_bytes -= task.size
        if not task.reply.done():
            task.reply.set_result(reply)
        if self._unsent:
            self._has_news.set()


class CallbackLink:
    """Calls to a client's own port: over open streams if it offers them, or else one by one."""

    def __init__(
        self, address: str, token: str, name: str, streams: bool, tls: Path | None = None
    ) -> None:
        self._address = address
        self._name = name
        self._tls = tls
        self._metadata = credentials(SecretStr(token))
        self._streams = streams
        self._idle: list[grpc.aio.StreamStreamCall[bytes, bytes]] = []
        self._most_idle = _IDLE_STREAMS
        self._earlier: list[grpc.aio.Channel] = []
        """From before a renewal of the certificate, as calls on them may be in flight."""
        self._connect()

    def _connect(self) -> None:
        self._bundle = read_bundle(self._tls) if self._tls else None
        self._channel = open_channel(self._address, self._tls, self._name)
        # Connecting now spares the first query the handshake.
        self._channel.get_state(try_to_connect=True)
        # Not the stub, which would log a traceback for each reply that does not parse.
        self._call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            "/coinfer.v1.Client/Predict"
        )
        self._open: grpc.aio.StreamStreamMultiCallable[bytes, bytes] = self._channel.stream_stream(
            "/coinfer.v1.Client/PredictStream"
        )

    async def predict(
        self,
        inputs: ModelInput,
        model_id: str,
        images_after: int = 0,
        origins: Origins = NO_ORIGINS,
    ) -> Reply:
        if self._tls and read_bundle(self._tls) is not self._bundle:
            self._earlier.append(self._channel)
            self._drop_idle()
            self._connect()
        request = b"".join(predict_request(inputs, model_id, origins))
        try:
            if self._streams:
                reply = await self._on_stream(request)
            else:
                reply = await self._call(request, metadata=self._metadata)
            return Reply(unpack_answer(PredictResponse.FromString(reply)))
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, self._address) from error
        except (grpc.aio.UsageError, asyncio.InvalidStateError) as error:
            raise Unavailable(f"{self._address} has left") from error
        except DecodeError as error:
            raise InvalidInput(f"{self._address} sent no PredictResponse") from error

    def release(self) -> None:
        """Keep no idle call open from now on, as a client that stops waits for its calls."""
        self._most_idle = 0
        self._drop_idle()

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().cancel()

    async def close(self) -> None:
        for channel in (*self._earlier, self._channel):
            await channel.close()

    async def _on_stream(self, request: bytes) -> bytes:
        """A stream is lent to one query at a time. A late or failed one is never used again."""
        self._idle = [stream for stream in self._idle if not stream.done()]
        stream = self._idle.pop() if self._idle else self._open(metadata=self._metadata)
        kept, channel = False, self._channel
        try:
            await stream.write(request)
            if not isinstance(reply := await stream.read(), bytes):
                raise Unavailable(f"{self._address} ended its stream with no answer")
            if kept := len(self._idle) < self._most_idle and channel is self._channel:
                self._idle.append(stream)
            return reply
        finally:
            if not kept:
                stream.cancel()
