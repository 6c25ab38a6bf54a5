"""Decoding uploads without holding up the event loop, or small requests behind large ones."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from coinfer.core.arrays import Pixels
from coinfer.data.images import open_image, to_pixels
from coinfer.errors import BadImage, Overloaded, TooLarge
from coinfer_gateway.uploads import Upload

# A thumbnail decodes in less time than it takes to hand it to a thread.
_INLINE_BYTES = 8192
_INLINE_PIXELS = 64 * 64
_INLINE_SIGNATURES = (b"\x89PNG", b"\xff\xd8")
_SMALL_PIXELS = 1_000_000
_LARGEST_IMAGES = 4
"""The work in one request, and in all that wait, in images of the largest size. A blank PNG is
tiny and takes a second to decode, so the limit on bytes does not bound it."""
_JPEG_DISCOUNT = 8
"""A large JPEG is decoded at a fraction of its size."""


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
        self._waiting_work = 0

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
        with self._reserved(sum(large.values())):
            for row in large:
                await loop.run_in_executor(
                    self._large, self._fill, pixels, uploads, [row], self._max_pixels
                )
        return pixels

    @contextmanager
    def _reserved(self, work: int) -> Iterator[None]:
        most = _LARGEST_IMAGES * self._max_pixels
        if work > most:
            raise TooLarge(
                f"the images together are over the limit of {most / 1e6:g} megapixels; "
                "send them in several requests"
            )
        if self._waiting_work + work > most:
            raise Overloaded("the gateway is busy decoding large images; try again in a second")
        self._waiting_work += work
        try:
            yield
        finally:
            self._waiting_work -= work

    def _fill(
        self, pixels: Pixels, uploads: Sequence[Upload], rows: Sequence[int], most_pixels: int
    ) -> dict[int, int]:
        """Decode those of `rows` that have at most `most_pixels`. Returns the others' work."""
        left = {}
        for row in rows:
            with _naming(uploads[row]):
                image = open_image(uploads[row].data, self._max_pixels)
                area = image.width * image.height
                if area <= most_pixels:
                    pixels[row] = to_pixels(image, pixels.shape[1])
                else:
                    left[row] = area // (_JPEG_DISCOUNT if image.format in ("JPEG", "MPO") else 1)
        return left
