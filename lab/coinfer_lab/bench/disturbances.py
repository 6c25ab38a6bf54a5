"""What can go wrong beside a query: a slow client, and someone posting large photos."""

import contextlib
import io
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
from PIL import Image

from coinfer.transport.addresses import listen


def phone_photo() -> bytes:
    """A JPEG of 12 megapixels, with enough grain to be as large as a phone's."""
    random = np.random.default_rng(0)
    scene = Image.fromarray(random.integers(30, 226, (30, 40, 3), np.uint8)).resize((4000, 3000))
    grain = random.integers(0, 16, (3000, 4000, 1), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(scene) + grain).save(buffer, "JPEG", quality=88)
    return buffer.getvalue()


@contextlib.contextmanager
def repeating(action: Callable[[], object]) -> Iterator[None]:
    """Do `action` again and again in a thread during the block."""
    done = threading.Event()

    def repeat() -> None:
        while not done.is_set():
            action()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
    future.result()


class SlowLink:
    """A relay on loopback to `port`, which holds back the replies by `delay` seconds."""

    def __init__(self, port: int) -> None:
        self.delay = 0.0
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
            client = socket.create_connection(("127.0.0.1", self._target))
            self._relay(caller, client, lambda: 0.0)
            self._relay(client, caller, lambda: self.delay)

    def _relay(
        self, source: socket.socket, sink: socket.socket, delay: Callable[[], float]
    ) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        pending: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

        def receive() -> None:
            try:
                while data := source.recv(2**16):
                    pending.put((time.monotonic() + delay(), data))
            finally:
                pending.put((0, b""))

        def send() -> None:
            with sink:
                for due, data in iter(pending.get, (0, b"")):
                    time.sleep(max(0, due - time.monotonic()))
                    sink.sendall(data)

        _in_background(receive)
        _in_background(send)


def _in_background(work: Callable[[], None]) -> None:
    def run() -> None:
        with contextlib.suppress(OSError):
            work()

    threading.Thread(target=run, daemon=True).start()
