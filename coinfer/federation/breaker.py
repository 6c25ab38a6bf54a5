"""A circuit breaker for one client, so that users do not keep waiting for one that fails."""

import math
from collections.abc import Callable

_FAILURES = 3
_FADE = 0.8
"""A success fades earlier failures and does not erase them, or one in two would go unnoticed."""
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 30.0
_FORGIVEN_AFTER = 60.0


class CircuitBreaker:
    """Opens after a few failures. After a pause, which doubles each time, a probe may close it."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._failures = 0.0
        self._excused = 0
        self._probe_at: float | None = None
        self._closed_at = -math.inf
        self.pause = 0.0
        """The seconds for which it was last opened."""

    @property
    def is_open(self) -> bool:
        return self._probe_at is not None

    def succeeded(self) -> None:
        self._failures *= _FADE
        self._excused = 0

    def failed(self) -> None:
        if not self.is_open:
            self._failures += 1
            if self._failures >= _FAILURES:
                self._open()

    def excused(self) -> None:
        """A failure for which the load may be to blame. After a few in a row, a probe decides."""
        self._excused += 1

    def take_probe(self) -> bool:
        """Whether a probe is due. The caller then sends one, and reports it to `probed`."""
        if self._probe_at is None:
            if self._excused < _FAILURES:
                return False
        elif self._probe_at <= self._clock():
            self._probe_at = math.inf
        else:
            return False
        self._excused = 0
        return True

    def probed(self, passed: bool) -> None:
        """A probe is easier than a query, so after it one more failure opens the breaker again."""
        if not passed:
            self._open()
        elif self.is_open:
            self._probe_at, self._closed_at = None, self._clock()

    def _open(self) -> None:
        if not self.is_open and self._clock() - self._closed_at > _FORGIVEN_AFTER:
            self.pause = 0.0
        self.pause = min(_LONGEST_PAUSE, max(_FIRST_PAUSE, 2 * self.pause))
        self._failures, self._probe_at = _FAILURES, self._clock() + self.pause
