"""Calls to one aggregator, the two that move artifacts among them."""

import asyncio
import concurrent.futures
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc

from coinfer.core.class_list import ClassList
from coinfer.core.storage import digest_bytes
from coinfer.core.tasks import Artifact, TaskStatus
from coinfer.errors import Unavailable
from coinfer.models.encoder_folder import EncoderFolder, fetch_encoder
from coinfer.transport.channels import PIECE_BYTES, TRANSFER_SILENCE_SECONDS, Metadata
from coinfer.transport.failures import from_rpc
from coinfer.transport.messages import pack
from coinfer.v1 import aggregator_pb2 as pb
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub

_CALL_SECONDS = 60.0


class AggregatorLink:
    """Give it a channel that carries no heartbeats. Closing the channel ends its calls."""

    def __init__(self, address: object, channel: grpc.aio.Channel, metadata: Metadata) -> None:
        self.address = str(address)
        self.peer = f"the aggregator at {address}"
        self.calls = 0
        """How many are in flight."""
        self._channel = channel  # A stub does not keep it open.
        self._stub = AggregatorStub(channel)
        self._metadata = metadata

    def __str__(self) -> str:
        return self.address

    async def call(
        self,
        method: str,
        request: object,
        seconds: float | None = _CALL_SECONDS,
        headers: Metadata = (),
    ) -> Any:
        with self._calling():
            send = getattr(self._stub, method)
            return await send(request, timeout=seconds, metadata=self._metadata + headers)

    async def put(
        self, task: str, artifact: Artifact, content: bytes, headers: Metadata = (), **more: Any
    ) -> None:
        """`more` are further fields of the first `PutArtifactRequest`."""
        pieces = [pb.PutArtifactRequest(task=task, artifact=pack(artifact), **more)]
        for start in range(0, len(content), PIECE_BYTES):
            pieces.append(pb.PutArtifactRequest(piece=content[start : start + PIECE_BYTES]))
        # A site's link may be slow, and the aggregator ends a transfer that falls silent.
        seconds = None if "client" in more else _CALL_SECONDS
        await self.call("PutArtifact", iter(pieces), seconds, headers)

    async def fetch(self, task: str, artifact: Artifact) -> bytes:
        """With no digest, whichever is installed under that kind and name."""
        content = b"".join([piece async for piece in self._pieces(task, artifact)])
        if artifact.digest not in ("", digest_bytes(content)):
            raise Unavailable(f"the {artifact.kind} has just changed at {self.peer}; try again")
        return content

    async def class_list(self, task: TaskStatus) -> ClassList | None:
        if not task.class_list:
            return None
        content = await self.fetch(task.name, Artifact("classes", digest=task.class_list))
        return ClassList.from_content(content)

    async def encoder(
        self, task: str, digest: str, store: Path, gpu: bool = False
    ) -> EncoderFolder:
        """The task's encoder in `store`, fetched unless a sound copy is there."""
        loop = asyncio.get_running_loop()

        async def read(pieces: AsyncIterator[bytes]) -> bytes:
            return await anext(pieces, b"")

        def download(digest: str, file: str) -> Iterator[bytes]:
            pieces = self._pieces(task, Artifact("encoder", file, digest))
            try:
                while piece := asyncio.run_coroutine_threadsafe(read(pieces), loop).result():
                    yield piece
            except concurrent.futures.CancelledError:
                raise Unavailable(f"{self.peer} left while it sent the encoder") from None

        return await asyncio.to_thread(fetch_encoder, store, digest, download, gpu)

    async def _pieces(self, task: str, artifact: Artifact) -> AsyncIterator[bytes]:
        request = pb.FetchArtifactRequest(task=task, artifact=pack(artifact))
        with self._calling():
            stream = self._stub.FetchArtifact(request, metadata=self._metadata)
            while True:
                async with asyncio.timeout(TRANSFER_SILENCE_SECONDS):
                    message = await stream.read()
                if not isinstance(message, pb.FetchArtifactResponse):
                    return
                yield message.piece

    @contextmanager
    def _calling(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, self.peer) from error
        except (asyncio.CancelledError, grpc.aio.UsageError, TimeoutError):
            # That is also how a closed channel ends its calls.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise Unavailable(f"{self.peer} fell silent; try again") from None
        finally:
            self.calls -= 1
