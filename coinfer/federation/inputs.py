"""A query's images in the smallest form that each client can use."""

import asyncio

from coinfer.core.arrays import Pixels
from coinfer.core.origins import NO_ORIGINS, Origins
from coinfer.core.spec import ModelSpec

_INLINE_BYTES = 2**16
"""Less is scaled in less time than it takes to hand it to a thread."""


class Inputs:
    """Each form is made once, however many clients take it."""

    def __init__(self, pixels: Pixels, *, origins: Origins = NO_ORIGINS) -> None:
        self.origins = origins
        self._pixels = pixels
        self._scaled: dict[int, asyncio.Future[Pixels]] = {}

    async def for_model(self, model: ModelSpec) -> Pixels:
        pixels, size = self._pixels, model.input_size
        if size * size >= pixels.shape[1] * pixels.shape[2]:
            return pixels
        if size not in self._scaled:
            from coinfer.data.images import resize

            loop = asyncio.get_running_loop()
            if pixels.nbytes > _INLINE_BYTES:
                self._scaled[size] = loop.run_in_executor(None, resize, pixels, size)
            else:
                self._scaled[size] = loop.create_future()
                self._scaled[size].set_result(resize(pixels, size))
        # One client's departure must not cancel the work for the others.
        return await asyncio.shield(self._scaled[size])
