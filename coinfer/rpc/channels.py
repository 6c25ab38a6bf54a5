"""Calling another service."""

import grpc
from pydantic import SecretStr

from coinfer.access import bearer

HEARTBEAT_SECONDS = 1.0
SILENCE_SECONDS = 4.0
"""A peer that sends no heartbeat for this long counts as gone."""

MAX_MESSAGE_BYTES = 256 * 2**20
"""Room for 256 images at the largest input size."""

Metadata = tuple[tuple[str, str], ...]


def open_channel(address: str) -> grpc.aio.Channel:
    options = [
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        ("grpc.max_reconnect_backoff_ms", 1000),
        # A shared pool would hand a new channel the back-off of an old one.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
    ]
    return grpc.aio.insecure_channel(address, options)


def credentials(token: SecretStr | None) -> Metadata:
    return (("authorization", bearer(token)),) if token else ()
