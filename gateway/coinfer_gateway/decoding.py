"""Decoding uploads off the event loop, in short turns that callers share fairly."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import TypeVar

import numpy as np

from coinfer.core.arrays import Pixels
from coinfer.errors import BadImage, TooLarge
from coinfer.federation.fairness import FairPool, FairSemaphore
from coinfer.images.decoding import frame_count, frames, open_image, pixel_count, resize
from coinfer.images.files import SIGNATURE_BYTES, may_have_frames
from coinfer.images.tiles import upright_size
from coinfer_gateway.cases import Layout, Shape
from coinfer_gateway.context import RequestContext
from coinfer_gateway.cuttings import Whole
from coinfer_gateway.uploads import Upload

_Result = TypeVar("_Result")

# A thumbnail decodes in less time than it takes to hand it to a thread.
_INLINE_BYTES = 8192
_INLINE_PIXELS = 64 * 64
_INLINE_SIGNATURES = (b"\x89PNG", b"\xff\xd8")
_INLINE_AT_ONCE = 32
_INLINE_BODY_BYTES = 65_536
_SMALL_PIXELS = 1_000_000
_LARGEST_IMAGES = 4
"""The work in one request, and in all that wait, in images of the largest size. A blank PNG is
tiny and takes a second to decode, so the limit on bytes does not bound it."""
_JPEG_DISCOUNT = 8
"""A large JPEG is decoded at a fraction of its size."""
_TURN_SECONDS = 0.02


class Workers:
    """Threads whose time is shared fairly among callers."""

    def __init__(self, threads: int, name: str) -> None:
        self._executor = ThreadPoolExecutor(threads, name)
        self._turns = FairSemaphore(threads)

    async def run(self, caller: str, work: Callable[[], _Result], cost: float = 1) -> _Result:
        async with self._turns.slot(caller, cost):
            return await asyncio.get_running_loop().run_in_executor(self._executor, work)

    async def for_each(self, caller: str, count: int, work: Callable[[int], object]) -> None:
        """`work(row)` for each row, a turn at a time, so a request that is cancelled stops soon."""
        rows = iter(range(count))
        while await self.run(caller, partial(_one_turn, rows, count, work)):
            pass


def _one_turn(rows: Iterator[int], count: int, work: Callable[[int], object]) -> bool:
    """Whether rows are left."""
    end = time.monotonic() + _TURN_SECONDS
    for row in rows:
        work(row)
        if time.monotonic() > end:
            return row + 1 < count
    return False


class Pace:
    """Lets a few tasks go on in each pass of the event loop.

    A wave of requests would otherwise be decoded to its end before the first went to the clients.
    """

    def __init__(self, tasks: int) -> None:
        self._most = self._free = tasks
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def turn(self) -> None:
        loop = asyncio.get_running_loop()
        if self._free == self._most:
            loop.call_soon(self._next_pass)
        if self._free:
            self._free -= 1
        else:
            self._waiting.append(waiter := loop.create_future())
            await waiter

    def _next_pass(self) -> None:
        self._free = self._most
        while self._free and self._waiting:
            if not (waiter := self._waiting.popleft()).done():
                waiter.set_result(None)
                self._free -= 1
        if self._free < self._most:
            asyncio.get_running_loop().call_soon(self._next_pass)


@contextmanager
def _blaming(upload: Upload) -> Iterator[None]:
    """An error names the upload that caused it."""
    try:
        yield
    except (BadImage, TooLarge) as error:
        raise type(error)(f"{upload.name}: {error}") from error


class Decoder:
    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._inline = Pace(_INLINE_AT_ONCE)
        self._small = Workers(2, "decode")
        # One at a time, since a large image takes up to 4 bytes a pixel, several times over.
        self._large = Workers(1, "decode-large")
        self._waiting = FairPool(
            _LARGEST_IMAGES * max_pixels,
            "the gateway is busy decoding large images; try again in a second",
        )

    async def parse(
        self, context: RequestContext, size: int, read: Callable[[], _Result]
    ) -> _Result:
        """`read()` a body of `size` bytes."""
        if size <= _INLINE_BODY_BYTES:
            return read()
        return await self._small.run(context.caller, read, size / 1e6)

    async def shapes(
        self, context: RequestContext, uploads: Sequence[Upload], cutting: Whole
    ) -> list[Shape]:
        """Of each upload, by its header."""
        shapes = [Shape(1, cutting.count((1, 1)))] * len(uploads)
        rows = [
            row
            for row, each in enumerate(uploads)
            if cutting.reads_size or may_have_frames(each.data[:SIGNATURE_BYTES])
        ]

        def measure(place: int) -> None:
            with _blaming(upload := uploads[rows[place]]):
                image = open_image(upload.data, self._max_pixels)
                shapes[rows[place]] = Shape(frame_count(image), cutting.count(image.size))

        if rows:
            await self._small.for_each(context.caller, len(rows), measure)
        return shapes

    async def decode(
        self,
        context: RequestContext,
        images: Sequence[Upload] | Pixels,
        size: int,
        layout: Layout | None = None,
        first: int = 0,
    ) -> Pixels:
        """[rows, size, size, 3]. With no layout, a row is an upload's frame `first`, whole."""
        if isinstance(images, np.ndarray):
            return await self._resized(context, images, size)
        shapes, cutting = (
            (layout.shapes, layout.cutting) if layout else ([Shape()] * len(images), Whole(size))
        )
        ends = list(accumulate(shape.rows for shape in shapes))
        pixels, large = np.empty((ends[-1], size, size, 3), np.uint8), dict[int, int]()

        def fill(row: int, most_pixels: float = _SMALL_PIXELS) -> bool:
            """Or, for an image with more pixels, note its work."""
            with _blaming(images[row]):
                image, shape = open_image(images[row].data, self._max_pixels), shapes[row]
                area = pixel_count(image) * shape.frames
                if area <= most_pixels:
                    if layout and cutting.reads_size:
                        layout.sizes[row] = upright_size(image)
                    own = map(cutting.cut, frames(image, range(first, first + shape.frames)))
                    np.concatenate(list(own), out=pixels[ends[row] - shape.rows : ends[row]])
                elif area > _SMALL_PIXELS:
                    is_drafted = image.format in ("JPEG", "MPO") and not cutting.reads_size
                    large[row] = area // (_JPEG_DISCOUNT if is_drafted else 1)
                return area <= most_pixels

        data = images[0].data
        tiny = len(pixels) == 1 and len(data) <= _INLINE_BYTES
        if tiny and data.startswith(_INLINE_SIGNATURES):
            await self._inline.turn()
            if fill(0, _INLINE_PIXELS):
                return pixels
        await self._small.for_each(context.caller, len(images), fill)
        if large:
            self._reserve(context, sum(large.values()))
            for row, work in large.items():
                await self._large.run(context.caller, partial(fill, row, math.inf), work)
            self._waiting.release(context.lease(self._waiting))
        return pixels

    async def _resized(self, context: RequestContext, given: Pixels, size: int) -> Pixels:
        if given.shape[1:] == (size, size, 3):
            return given
        pixels = np.empty((len(given), size, size, 3), np.uint8)

        def fill(row: int) -> None:
            pixels[row] = resize(given[row : row + 1], size)[0]

        await self._small.for_each(context.caller, len(given), fill)
        return pixels

    def _reserve(self, context: RequestContext, work: int) -> None:
        if work > (most := _LARGEST_IMAGES * self._max_pixels):
            raise TooLarge(
                f"the images together are over the limit of {most / 1e6:g} megapixels; "
                "send them in several requests"
            )
        self._waiting.hold(context.lease(self._waiting), work)
