"""Keeping a connection to every replica behind a name."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator

from coinfer.transport.addresses import join_address, split_address

_RETRY_SECONDS = 1.0
_Peer = TypeVar("_Peer")


def _checked(target: str) -> str:
    for address in target.split(","):
        split_address(address)
    return target


Target = Annotated[str, AfterValidator(_checked)]
"""HOST:PORT, or several with commas between."""


async def resolve(target: str) -> set[str]:
    """Every IP address and port that a target stands for now. An unknown name gives none."""
    addresses: set[str] = set()
    for host, port in map(split_address, target.split(",")):
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                host, port, type=socket.SOCK_STREAM
            )
        except (OSError, UnicodeError):
            continue
        # A host with both kinds of address is one replica, not two.
        found = [entry for entry in found if entry[0] == socket.AF_INET] or found
        addresses |= {join_address(str(entry[4][0]), port) for entry in found}
    return addresses


async def keep_connected(
    find: Callable[[], Awaitable[set[_Peer]]], connect: Callable[[_Peer], Coroutine[Any, Any, None]]
) -> None:
    """Keep `connect(peer)` running for every peer that is found, and look again each second."""
    tasks: dict[_Peer, asyncio.Task[None]] = {}
    try:
        while True:
            for address in [address for address, task in tasks.items() if task.done()]:
                tasks.pop(address).result()
            for address in await find() - tasks.keys():
                tasks[address] = asyncio.create_task(connect(address))
            await asyncio.sleep(_RETRY_SECONDS)
    finally:
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
