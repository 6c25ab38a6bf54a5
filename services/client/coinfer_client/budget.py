"""A cap on the images that a client answers, which slows attacks that need many queries."""

import math
import time
from collections.abc import Callable

from coinfer.errors import Overloaded


class Budget:
    """At most `images` in a period, which starts with its first query."""

    def __init__(
        self, images: int, seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._images = images
        self._seconds = seconds
        self._clock = clock
        self._left = 0
        self._ends = -math.inf

    def spend(self, images: int) -> None:
        now = self._clock()
        if now >= self._ends:
            self._left, self._ends = self._images, now + self._seconds
        if images > self._left:
            raise Overloaded(
                f"the client answers {self._images} images in {self._seconds:g} s and has "
                f"{self._left} left; try again in {math.ceil(self._ends - now)} s"
            )
        self._left -= images
