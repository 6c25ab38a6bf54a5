"""Compose's way in: `python -m local_proxy HOST PORT [HOST PORT ...]`, for this machine alone.

Docker before 28 forwards a neighbour's packets to a port that is published on 127.0.0.1. So the
services lie on internal networks, and this passes each PORT on to its HOST. Its replies have a
time to live of 1, which lets them reach the host but pass no router, and for a neighbour the host
is one. No connection from there is ever completed, whatever address it seems to come from.
"""

import asyncio
import os
import socket
import sys
from contextlib import closing, suppress
from functools import partial

from coinfer.core.lifecycle import allow_files, run_service

_DESKTOP_KERNELS = ("linuxkit", "WSL2")
"""Docker Desktop's virtual machine is on no LAN, and a router lies between it and its host."""
_FILES = 16384
_CHUNK_BYTES = 2**18
_OPEN: set[asyncio.Task[None]] = set()
"""The loop holds tasks weakly, so the collector could end one that still waits for a reply."""


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(_CHUNK_BYTES):
        writer.write(data)
        await writer.drain()
    writer.write_eof()


async def _pass_on(
    host: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """The name is looked up for each connection, so replicas share them and may come and go."""
    if task := asyncio.current_task():
        _OPEN.add(task)
        task.add_done_callback(_OPEN.discard)
    # uvloop raises RuntimeError for a connection that the other side has closed.
    with closing(writer), suppress(OSError, RuntimeError):
        replies, requests = await asyncio.open_connection(host, port)

        async def send() -> None:
            try:
                await _copy(reader, requests)
            except (OSError, RuntimeError):
                requests.close()

        with closing(requests):
            sending = asyncio.create_task(send())
            try:
                await _copy(replies, writer)
            finally:
                sending.cancel()


def _listen(port: int) -> socket.socket:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if not any(name in os.uname().release for name in _DESKTOP_KERNELS):
        listener.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1)
    listener.bind(("0.0.0.0", port))
    return listener


async def serve(targets: list[str], stop: asyncio.Event) -> None:
    allow_files(_FILES)
    for host, port in zip(targets[::2], map(int, targets[1::2]), strict=True):
        await asyncio.start_server(partial(_pass_on, host, port), sock=_listen(port), backlog=2048)
    await stop.wait()


if __name__ == "__main__":
    run_service(partial(serve, sys.argv[1:]))
