"""A budget of memory for the queries in flight."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coinfer.core.changes import Changes
from coinfer.errors import Overloaded, TooLarge

_SMALL_SHARE = 0.1
"""Beyond the budget, for small queries alone, so that a large one does not make them wait."""


class MemoryBudget:
    def __init__(self, megabytes: float) -> None:
        self._most = megabytes * 1e6
        self._held = 0
        self._freed = Changes()

    @asynccontextmanager
    async def hold(self, images: int, bytes_each: int, seconds: float) -> AsyncIterator[None]:
        """Wait up to `seconds` for room."""
        size = images * bytes_each
        if size > self._most and images > 1:
            raise TooLarge(
                f"the aggregator's --max-query-megabytes has room for the answers about "
                f"{max(1, int(self._most // bytes_each))} images; send fewer"
            )
        small = size < self._most * _SMALL_SHARE**2
        room = max(0, self._most * (1 + small * _SMALL_SHARE) - size)
        if self._held > room:
            try:
                async with asyncio.timeout(seconds):
                    while self._held > room:
                        await self._freed.wait(self._freed.count)
            except TimeoutError:
                raise Overloaded("the aggregator is busy with large queries; try again") from None
        self._held += size
        try:
            yield
        finally:
            self._held -= size
            self._freed.announce()
