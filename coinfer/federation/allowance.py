"""A bound on how often something is done, which lets a burst pass."""

import math
from collections.abc import Callable


class Allowance:
    """`burst` times at once, and then once in so many `seconds`."""

    def __init__(self, burst: int, seconds: float, clock: Callable[[], float]) -> None:
        self._burst, self._seconds, self._clock = burst, seconds, clock
        self._paid_until = -math.inf

    @property
    def is_left(self) -> bool:
        return self._paid_until - self._clock() <= (self._burst - 1) * self._seconds

    @property
    def is_whole(self) -> bool:
        return self._paid_until <= self._clock()

    def spend(self) -> None:
        self._paid_until = max(self._paid_until, self._clock()) + self._seconds
