"""The one way in which the aggregator reaches a client."""

import asyncio
import math
from pathlib import Path
from typing import Protocol

import grpc
from google.protobuf.message import DecodeError
from pydantic import SecretStr

from coinfer.core.answers import Answer
from coinfer.errors import InvalidInput, Unavailable
from coinfer.transport.channels import credentials, open_channel
from coinfer.transport.status import from_rpc
from coinfer.transport.tensors import unpack_answer
from coinfer.v1.client_pb2 import PredictRequest, PredictResponse
from coinfer.v1.common_pb2 import Tensor

_PREDICT = "/coinfer.v1.Client/Predict"
_PREDICT_STREAM = "/coinfer.v1.Client/PredictStream"
_IDLE_STREAMS = 8
_KEPT_BYTES = 2**20
"""An idle stream holds its last request in the client's memory, so a large one ends its stream."""


class Link(Protocol):
    address: str
    token: str

    async def predict(self, pixels: Tensor, model_id: str) -> Answer:
        """The client's unchecked answer, or a `CoinferError`. The caller cancels a late one."""

    def release(self) -> None:
        """Keep no idle call open from now on, as a client that stops waits for its calls."""

    async def close(self) -> None: ...


class GrpcLink:
    """A new call for each query."""

    def __init__(self, address: str, token: str, name: str, tls: Path | None = None) -> None:
        self.address = address
        self.token = token
        self._channel = open_channel(address, tls, name)
        # Connecting now spares the first query the handshake.
        self._channel.get_state(try_to_connect=True)
        # Not the stub, which would log a traceback for each reply that does not parse.
        self._predict: grpc.aio.UnaryUnaryMultiCallable[PredictRequest, bytes] = (
            self._channel.unary_unary(_PREDICT, PredictRequest.SerializeToString)
        )
        self._metadata = credentials(SecretStr(token))

    async def predict(self, pixels: Tensor, model_id: str) -> Answer:
        request = PredictRequest(pixels=pixels, model_id=model_id)
        try:
            return unpack_answer(PredictResponse.FromString(await self._exchange(request)))
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, self.address) from error
        except (grpc.aio.UsageError, asyncio.InvalidStateError) as error:
            raise Unavailable(f"{self.address} has left") from error
        except DecodeError as error:
            raise InvalidInput(f"{self.address} sent no PredictResponse") from error

    def release(self) -> None:
        pass

    async def close(self) -> None:
        await self._channel.close()

    async def _exchange(self, request: PredictRequest) -> bytes:
        return await self._predict(request, metadata=self._metadata)


class StreamLink(GrpcLink):
    """Open streams, each lent to one query at a time. A late or failed one is never used again."""

    def __init__(self, address: str, token: str, name: str, tls: Path | None = None) -> None:
        super().__init__(address, token, name, tls)
        self._open: grpc.aio.StreamStreamMultiCallable[PredictRequest, bytes] = (
            self._channel.stream_stream(_PREDICT_STREAM, PredictRequest.SerializeToString)
        )
        self._idle: list[grpc.aio.StreamStreamCall[PredictRequest, bytes]] = []
        self._most_idle = _IDLE_STREAMS

    def release(self) -> None:
        self._most_idle = 0
        while self._idle:
            self._idle.pop().cancel()

    async def _exchange(self, request: PredictRequest) -> bytes:
        self._idle = [stream for stream in self._idle if not stream.done()]
        stream = self._idle.pop() if self._idle else self._open(metadata=self._metadata)
        kept = False
        try:
            await stream.write(request)
            if not isinstance(reply := await stream.read(), bytes):
                raise Unavailable(f"{self.address} ended its stream with no answer")
            small = math.prod(request.pixels.shape) <= _KEPT_BYTES
            if kept := small and len(self._idle) < self._most_idle:
                self._idle.append(stream)
            return reply
        finally:
            if not kept:
                stream.cancel()
