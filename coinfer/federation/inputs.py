"""A query's images in the smallest form that each client can use."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import numpy as np

from coinfer.core.arrays import Floats, ModelInput, Pixels, no_pixels
from coinfer.core.origins import NO_ORIGINS, Origins
from coinfer.core.spec import EncoderSpec, ModelSpec
from coinfer.federation.requests import Features
from coinfer.strategies.ridge.gram import PooledMoment

_INLINE_BYTES = 2**16
"""Less is scaled or whitened in less time than it takes to hand it to a thread."""
_T = TypeVar("_T")


def sized(size: int, work: Callable[[], _T]) -> Awaitable[_T]:
    """Work on `size` bytes, in a thread if that is worth it."""
    loop = asyncio.get_running_loop()
    if size > _INLINE_BYTES:
        return loop.run_in_executor(None, work)
    done: asyncio.Future[_T] = loop.create_future()
    done.set_result(work())
    return done


class Inputs:
    """Each form is made once, however many clients take it."""

    def __init__(
        self, pixels: Pixels, features: Features | None = None, *, origins: Origins = NO_ORIGINS
    ) -> None:
        self.origins = origins
        self.familiarity: Floats = np.empty(0)
        """[images], once they are whitened."""
        self._pixels = pixels
        self._features = features
        self._whitened = features.values if features else None
        self._scaled: dict[int, Awaitable[Pixels]] = {}

    @classmethod
    def blank(cls, model: ModelSpec, encoder: EncoderSpec | None, origins: Origins) -> "Inputs":
        """One image that is nobody's."""
        if encoder and model.takes_features(encoder):
            zeros = Features(encoder, np.zeros((1, encoder.width), np.float32))
            return cls(no_pixels(1), zeros, origins=origins)
        size = model.input_size
        return cls(np.full((1, size, size, 3), 128, np.uint8), origins=origins)

    async def whiten(self, pooled: PooledMoment) -> None:
        assert self._features
        values = self._features.values
        whitened = await sized(values.nbytes, lambda: pooled.whiten(values))
        self._whitened, self.familiarity = whitened.vectors, whitened.familiarity

    async def for_model(self, model: ModelSpec) -> ModelInput:
        if self._features and model.takes_features(self._features.encoder):
            assert self._whitened is not None
            return self._whitened if model.moment else self._features.values
        pixels, size = self._pixels, model.input_size
        if size * size >= pixels.shape[1] * pixels.shape[2]:
            return pixels
        if size not in self._scaled:
            from coinfer.images.decoding import resize

            self._scaled[size] = sized(pixels.nbytes, lambda: resize(pixels, size))
        # One client's departure must not cancel the work for the others.
        return await asyncio.shield(self._scaled[size])
