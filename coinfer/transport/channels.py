"""Calling another service."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
from pydantic import SecretStr

from coinfer.core.heartbeats import SILENCE_SECONDS
from coinfer.transport.access import bearer
from coinfer.transport.protocol import PROTOCOL_HEADER
from coinfer.transport.tls.identity import SERVICE_HOST, read_bundle

_LAST_CHANCE_SECONDS = 0.5

MAX_MESSAGE_BYTES = 256 * 2**20
"""Room for 256 images at the largest input size."""
PIECE_BYTES = 2**18
"""An artifact travels in pieces of this size."""
TRANSFER_SILENCE_SECONDS = 60.0
PING_MS = 10_000
"""Pings keep an idle connection known to a NAT or a firewall, and replace one that it dropped."""
LONGEST_STALL = 120.0

Metadata = tuple[tuple[str, str | bytes], ...]


def channel_options() -> dict[str, int | str]:
    return {
        "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
        "grpc.max_reconnect_backoff_ms": 1000,
        # A shared pool would hand a new channel the connection, and the back-off, of another.
        "grpc.use_local_subchannel_pool": 1,
        "grpc.enable_http_proxy": 0,
        "grpc.enable_retries": 0,
        # Otherwise each connection to a name also asks the DNS for a service's settings.
        "grpc.service_config_disable_resolution": 1,
        "grpc.keepalive_time_ms": PING_MS,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.max_pings_without_data": 0,
        # The first bounds how long TCP waits for an acknowledgement, and the second a ping.
        "grpc.keepalive_timeout_ms": int(1000 * LONGEST_STALL),
        "grpc.http2.ping_timeout_ms": int(1000 * LONGEST_STALL),
    }


def open_channel(
    address: str, tls: Path | None = None, host: str = SERVICE_HOST
) -> grpc.aio.Channel:
    """A channel to the role `host`. With `tls`, the peer must prove to have that role."""
    options = channel_options()
    if not tls:
        return grpc.aio.insecure_channel(address, [*options.items()])
    own = read_bundle(tls)
    options["grpc.ssl_target_name_override"] = host
    mutual = grpc.ssl_channel_credentials(own.authority, own.key, own.certificate)
    return grpc.aio.secure_channel(address, mutual, [*options.items()])


@asynccontextmanager
async def until_silent(seconds: float = SILENCE_SECONDS) -> AsyncIterator[None]:
    """A timeout for a peer's next message, in two steps.

    A process that was itself stalled finds its timers due and its peers' messages unread. The
    second step lets it read them, where one timer would make it drop every peer.
    """
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as timeout:
        first = loop.call_later(
            seconds - _LAST_CHANCE_SECONDS,
            lambda: timeout.reschedule(loop.time() + _LAST_CHANCE_SECONDS),
        )
        try:
            yield
        finally:
            first.cancel()


def credentials(token: SecretStr | None) -> Metadata:
    """The headers of every call."""
    return (PROTOCOL_HEADER, ("authorization", bearer(token))) if token else (PROTOCOL_HEADER,)
