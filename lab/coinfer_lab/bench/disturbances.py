"""Someone who posts large photos beside a query."""

import contextlib
import io
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image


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
