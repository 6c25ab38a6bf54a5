"""How many images each user has asked about in the last hour."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from coinfer.accounts.users import User
from coinfer.errors import Overloaded, TooLarge

PERIOD_SECONDS = 3600


class QuotaSpent(Overloaded):
    """No fault of the network."""


class _Window:
    """Images by the second in which they stop counting, the earliest first."""

    def __init__(self) -> None:
        self.images: Counter[int] = Counter()
        self.total = 0

    def add(self, second: int, images: int) -> None:
        self.images[second] += images
        self.total += images

    def expire(self, now: float) -> None:
        while self.images and (second := next(iter(self.images))) <= now:
            self.total -= self.images.pop(second)

    def falls_to(self, total: int) -> int:
        """The second from which it holds no more than `total`."""
        left, seconds = self.total, iter(self.images)
        while True:
            left -= self.images[second := next(seconds)]
            if left <= total:
                return second


class Quotas:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._windows: dict[str, _Window] = {}
        self._next_sweep = clock() + PERIOD_SECONDS

    def left(self, user: User) -> int | None:
        return user.quota and max(0, user.quota - self._window(user.name, self._clock()).total)

    @contextmanager
    def spend(
        self, user: User, images: int, is_wasted: Callable[[], bool] = bool
    ) -> Iterator[None]:
        """Images that the block fails to answer are given back, unless the user wasted them."""
        if not user.quota:
            yield
            return
        allowance = f"{user.name!r} has a quota of {user.quota} images an hour"
        if images > user.quota:
            raise TooLarge(f"{allowance}; send fewer, or ask the operator for more")
        now = self._clock()
        window = self._window(user.name, now)
        if window.total + images > user.quota:
            wait = math.ceil(window.falls_to(user.quota - images) - now)
            message = f"{allowance}, and {self.left(user)} are left; try again in {wait} s"
            raise QuotaSpent(message, retry_after=wait)
        window.add(second := int(now) + PERIOD_SECONDS, images)
        try:
            yield
        except BaseException:
            if not is_wasted() and second in window.images:
                window.add(second, -images)
            raise

    def _window(self, name: str, now: float) -> _Window:
        if now >= self._next_sweep:
            self._next_sweep = now + PERIOD_SECONDS
            for window in self._windows.values():
                window.expire(now)
            self._windows = {key: w for key, w in self._windows.items() if w.images}
        window = self._windows.get(name) or self._windows.setdefault(name, _Window())
        window.expire(now)
        return window
