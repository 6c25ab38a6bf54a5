"""Calling another service."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
from pydantic import SecretStr

from coinfer.transport.access import bearer
from coinfer.transport.tls.identity import SERVICE_HOST, client_host, read_bundle

HEARTBEAT_SECONDS = 1.0
SILENCE_SECONDS = 4.0
"""A peer that sends no heartbeat for this long counts as gone."""
_LAST_CHANCE_SECONDS = 0.5

MAX_MESSAGE_BYTES = 256 * 2**20
"""Room for 256 images at the largest input size."""
_MAX_ANSWER_BYTES = 64 * 2**20
"""What a client may send back: over three times an answer for 256 images and 10,000 classes."""
MAX_PARTS = 1024
"""In one query to an aggregator."""

PING_MS = 10_000
"""Pings keep an idle connection known to a NAT or a firewall, and replace one that it dropped."""

Metadata = tuple[tuple[str, str], ...]


def open_channel(
    address: str, tls: Path | None = None, client: str | None = None
) -> grpc.aio.Channel:
    """To a service, or to the named client. With `tls`, the peer must prove to be that."""
    options: list[tuple[str, int | str]] = [
        ("grpc.max_receive_message_length", _MAX_ANSWER_BYTES if client else MAX_MESSAGE_BYTES),
        ("grpc.max_reconnect_backoff_ms", 1000),
        # A shared pool would hand a new channel the back-off of an old one.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
        ("grpc.keepalive_time_ms", PING_MS),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        # Not keepalive_timeout_ms, which alone leaves a dead connection in use for a minute.
        ("grpc.http2.ping_timeout_ms", PING_MS),
    ]
    if not tls:
        return grpc.aio.insecure_channel(address, options)
    own = read_bundle(tls)
    options += [("grpc.ssl_target_name_override", client_host(client) if client else SERVICE_HOST)]
    mutual = grpc.ssl_channel_credentials(own.authority, own.key, own.certificate)
    return grpc.aio.secure_channel(address, mutual, options)


@asynccontextmanager
async def until_silent() -> AsyncIterator[None]:
    """A timeout for a peer's next message, in two steps.

    A process that was itself stalled finds its timers due and its peers' messages unread. The
    second step lets it read them, where one timer would make it drop every peer.
    """
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as timeout:
        first = loop.call_later(
            SILENCE_SECONDS - _LAST_CHANCE_SECONDS,
            lambda: timeout.reschedule(loop.time() + _LAST_CHANCE_SECONDS),
        )
        try:
            yield
        finally:
            first.cancel()


def credentials(token: SecretStr | None) -> Metadata:
    return (("authorization", bearer(token)),) if token else ()
