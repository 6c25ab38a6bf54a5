"""Waking every task that follows some state."""

import asyncio
import contextlib


class Changes:
    """A count of changes. A follower remembers the count, so it never misses one."""

    def __init__(self, whole: "Changes | None" = None) -> None:
        """A change of this state is one of the `whole` too."""
        self._whole = whole
        self.count = 0
        self._event = asyncio.Event()

    def announce(self) -> None:
        self.count += 1
        self._event.set()
        self._event = asyncio.Event()
        if self._whole:
            self._whole.announce()

    async def wait(self, seen: int, seconds: float | None = None) -> None:
        """Return once the count differs from `seen`, or after `seconds`."""
        if self.count == seen:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._event.wait()
