"""Copying the encoder that an aggregator offers."""

import asyncio
import concurrent.futures
from collections.abc import Iterator
from pathlib import Path

import grpc

from coinfer.errors import Unavailable
from coinfer.models.encoder_folder import EncoderFolder, fetch_encoder
from coinfer.transport.channels import Metadata
from coinfer.transport.status import from_rpc
from coinfer.v1.aggregator_pb2 import FetchEncoderRequest, FetchEncoderResponse
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub

_SILENCE_SECONDS = 60.0
_Call = grpc.aio.UnaryStreamCall[FetchEncoderRequest, FetchEncoderResponse]


async def fetch_offered(
    channel: grpc.aio.Channel, metadata: Metadata, store: Path, digest: str, gpu: bool = False
) -> EncoderFolder:
    """Give it a channel that carries no heartbeats. Closing the channel ends the download."""
    loop, peer = asyncio.get_running_loop(), "the aggregator"

    async def start(file: str) -> _Call:
        request = FetchEncoderRequest(digest=digest, file=file)
        return AggregatorStub(channel).FetchEncoder(request, metadata=metadata)

    async def read(call: _Call) -> bytes:
        try:
            async with asyncio.timeout(_SILENCE_SECONDS):
                piece = await call.read()
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, peer) from error
        except TimeoutError:
            raise Unavailable(f"{peer} stopped sending the encoder; check the link") from None
        return piece.content if isinstance(piece, FetchEncoderResponse) else b""

    def download(digest: str, file: str) -> Iterator[bytes]:
        try:
            call = asyncio.run_coroutine_threadsafe(start(file), loop).result()
            while piece := asyncio.run_coroutine_threadsafe(read(call), loop).result():
                yield piece
        except (concurrent.futures.CancelledError, grpc.aio.UsageError):
            # That is how a closed channel ends its calls.
            raise Unavailable(f"{peer} left while it sent the encoder; try again") from None

    return await asyncio.to_thread(fetch_encoder, store, digest, download, gpu)
