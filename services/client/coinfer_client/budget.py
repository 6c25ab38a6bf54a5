"""A cap on the images that a client answers, which slows attacks that need many queries."""

import math
import time
from collections.abc import Callable

from coinfer.errors import Overloaded, TooLarge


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

    @property
    def spent_for(self) -> float:
        """The seconds until it answers again; 0 while anything is left."""
        return 0.0 if self._left else max(0.0, self._ends - self._clock())

    def spend(self, images: int, images_after: int = 0) -> None:
        """`images_after` must fit too, or these would be spent on an answer that nobody can use."""
        cap = f"the client answers {self._images} images in {self._seconds:g} s"
        if images + images_after > self._images:
            raise TooLarge(f"{cap}; send fewer")
        now = self._clock()
        if now >= self._ends:
            self._left, self._ends = self._images, now + self._seconds
        if images + images_after > self._left:
            wait = math.ceil(self._ends - now)
            raise Overloaded(
                f"{cap} and has {self._left} left; try again in {wait} s", retry_after=wait
            )
        self._left -= images
