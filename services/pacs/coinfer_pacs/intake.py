"""Bounds on memory. pynetdicom holds an instance until it is whole, whatever its size."""

import socket
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress

from pynetdicom.association import Association

from coinfer.errors import Overloaded, TooLarge

MOST_BYTES = 2_000_000_000
"""Of one instance."""
OWN_BYTES = 32_000_000
"""What each sender may always hold, so that a radiograph does not wait for a film."""
SHARED_BYTES = 500_000_000
"""What they may hold together beyond that. Once it is used, only the one with most goes on."""
WAIT_SECONDS = 50
"""For room. It is within the minute after which either side gives up on a silent connection."""
_DEFLATED_BYTES = 4096
"""These inflate to 4 MB at most."""


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise TooLarge(f"it is over {MOST_BYTES / 1e9:g} GB")


def inflated(data: bytes) -> Iterator[bytes]:
    """A deflated data set, part by part."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    for start in range(0, len(data), _DEFLATED_BYTES):
        yield inflater.decompress(data[start : start + _DEFLATED_BYTES])


class Memory:
    """What each sender has sent since its last instance was dealt with. Threads may share one."""

    def __init__(self) -> None:
        self._held: dict[object, int] = {}
        self._changed = threading.Condition()

    def take(self, sender: object, size: int) -> None:
        """Wait for room. As one sender always goes on, they never all wait for each other."""
        held = self._held

        def has_room() -> bool:
            return (
                held.setdefault(sender, 0) < OWN_BYTES
                or sum(max(each - OWN_BYTES, 0) for each in held.values()) < SHARED_BYTES
                or max(held, key=held.__getitem__) is sender
            )

        with self._changed:
            if not self._changed.wait_for(has_room, WAIT_SECONDS):
                raise Overloaded("larger ones took all the memory; send fewer at once")
            held[sender] += size
            check_size(held[sender])

    def free(self, sender: object) -> None:
        with self._changed:
            self._held.pop(sender, None)
            self._changed.notify_all()


class Connection(socket.socket):
    """A sender's socket, which is read only as `memory` allows. Meanwhile TCP holds it back."""

    association: Association

    def __init__(self, accepted: socket.socket, memory: Memory) -> None:
        super().__init__(fileno=accepted.detach())
        self._memory = memory
        self.refusal: TooLarge | Overloaded | None = None

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data = super().recv(size, flags)
        try:
            self._memory.take(self, len(data))
        except (TooLarge, Overloaded) as refusal:
            self.refusal = refusal.with_traceback(None)
            cut_off(self)
            return b""
        return data


def cut_off(connection: socket.socket) -> None:
    with suppress(OSError):
        # With no reset at the close, a sender whose window is full would wait for minutes.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.shutdown(socket.SHUT_RDWR)
