"""Decoding uploads without holding up the event loop, or small requests behind large ones."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from coinfer.arrays import Pixels
from coinfer.data.images import open_image, to_pixels
from coinfer.errors import BadImage, TooLarge
from coinfer_gateway.uploads import Upload

# A thumbnail decodes in less time than it takes to hand it to a thread.
_INLINE_BYTES = 8192
_INLINE_PIXELS = 64 * 64
_INLINE_SIGNATURES = (b"\x89PNG", b"\xff\xd8")
_SMALL_PIXELS = 1_000_000


@contextmanager
def _naming(upload: Upload) -> Iterator[None]:
    try:
        yield
    except (BadImage, TooLarge) as error:
        raise type(error)(f"{upload.name}: {error}") from error


class Decoder:
    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._small = ThreadPoolExecutor(2, "decode")
        # One at a time, since a large image takes up to 4 bytes a pixel, several times over.
        self._large = ThreadPoolExecutor(1, "decode-large")

    async def decode(self, uploads: Sequence[Upload], size: int) -> Pixels:
        """[images, size, size, 3]. An error names the upload that caused it."""
        pixels = np.empty((len(uploads), size, size, 3), np.uint8)
        data = uploads[0].data
        tiny = len(uploads) == 1 and len(data) <= _INLINE_BYTES
        inline = tiny and data.startswith(_INLINE_SIGNATURES)
        if inline and not self._fill(pixels, uploads, [0], _INLINE_PIXELS):
            return pixels
        loop = asyncio.get_running_loop()
        rows = range(len(uploads))
        large = await loop.run_in_executor(
            self._small, self._fill, pixels, uploads, rows, _SMALL_PIXELS
        )
        for row in large:
            await loop.run_in_executor(
                self._large, self._fill, pixels, uploads, [row], self._max_pixels
            )
        return pixels

    def _fill(
        self, pixels: Pixels, uploads: Sequence[Upload], rows: Sequence[int], most_pixels: int
    ) -> list[int]:
        """Decode those of `rows` that have at most `most_pixels`, and return the others."""
        left = []
        for row in rows:
            with _naming(uploads[row]):
                image = open_image(uploads[row].data, self._max_pixels)
                if image.width * image.height <= most_pixels:
                    pixels[row] = to_pixels(image, pixels.shape[1])
                else:
                    left.append(row)
        return left
