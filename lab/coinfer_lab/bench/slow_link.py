"""A long and narrow link, as a relay on loopback. It loses no packets, and needs no privileges."""

import contextlib
import math
import socket
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from coinfer.transport.addresses import listen

_CHUNK = 2**14


class Lane:
    """One direction, which all connections over the link share."""

    def __init__(self, megabits: float) -> None:
        self.bytes = 0
        self.megabits = megabits
        self._free_at = 0.0
        self._lock = threading.Lock()

    def carry(self, size: int) -> float:
        """When the last of these bytes leaves. The sender is held until the first does."""
        with self._lock:
            start = max(time.monotonic(), self._free_at)
            self._free_at = end = start + size * 8e-6 / self.megabits
            self.bytes += size
        _sleep_until(start)
        return end


class SlowLink:
    """What is sent to `address` reaches `port` after `delay` seconds, and so do the replies."""

    def __init__(self, port: int, delay: float = 0.0, megabits: float = math.inf) -> None:
        self.delay = delay
        self.outward, self.back = Lane(megabits), Lane(megabits)
        self._target = port
        self._listener = listen("127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        _in_background(self._accept)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while True:
            caller, _ = self._listener.accept()
            try:
                callee = socket.create_connection(("127.0.0.1", self._target))
            except ConnectionRefusedError:
                caller.close()
                continue
            self._relay(caller, callee, self.outward)
            self._relay(callee, caller, self.back)

    def _relay(self, source: socket.socket, sink: socket.socket, lane: Lane) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        pending: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

        def receive() -> None:
            try:
                while data := source.recv(_CHUNK):
                    pending.put((lane.carry(len(data)) + self.delay, data))
            finally:
                pending.put((0, b""))

        def send() -> None:
            with sink:
                for due, data in iter(pending.get, (0, b"")):
                    _sleep_until(due)
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_RDWR)

        _in_background(receive)
        _in_background(send)


def _sleep_until(moment: float) -> None:
    if (seconds := moment - time.monotonic()) > 0:
        time.sleep(seconds)


def _in_background(work: Callable[[], None]) -> None:
    def run() -> None:
        with contextlib.suppress(OSError):
            work()

    threading.Thread(target=run, daemon=True).start()
