"""Sharing time and room among callers, so that a heavy one cannot crowd out a light one."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from coinfer.errors import CoinferError, Overloaded

_Item = TypeVar("_Item")

_HEADROOM = 1.25
"""A full pool takes light requests up to this much of its capacity before it evicts for them."""


class FairQueue(Generic[_Item]):
    """Self-clocked fair queueing: callers get equal cost, and each one's items stay in order."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, str, _Item]] = []
        self._finish: dict[str, float] = {}
        self._now = 0.0
        self._order = itertools.count()

    def __len__(self) -> int:
        return len(self._heap)

    def push(self, caller: str, cost: float, item: _Item) -> None:
        finish = self._finish[caller] = self._finish.get(caller, self._now) + cost
        heapq.heappush(self._heap, (finish, next(self._order), caller, item))

    def peek(self) -> _Item:
        return self._heap[0][3]

    def pop(self) -> _Item:
        self._now, _, caller, item = heapq.heappop(self._heap)
        if self._finish.get(caller) == self._now:
            del self._finish[caller]
        return item


class FairSemaphore:
    """A number of slots, which go to those who wait in the order of a `FairQueue`."""

    def __init__(self, slots: int) -> None:
        self._free = slots
        self._waiting: FairQueue[asyncio.Future[None]] = FairQueue()

    @asynccontextmanager
    async def slot(self, caller: str, cost: float = 1) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            turn: asyncio.Future[None] = asyncio.Future()
            self._waiting.push(caller, cost, turn)
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():
                    self._pass_on()
                raise
        try:
            yield
        finally:
            self._pass_on()

    def _pass_on(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.pop()).done():
                return turn.set_result(None)
        self._free += 1


@dataclass(slots=True, eq=False)
class Lease:
    """One request's part of a `FairPool`."""

    caller: str
    evict: Callable[[CoinferError], None]
    """Ends the request with this error."""
    held: float = 0


class FairPool:
    """Room for requests. When it is full, heavy requests are refused and light ones still enter.

    A request is light beside another if the other's caller holds more than its own would, or, of
    one caller, if the other is over twice its size. An empty pool takes any request.
    """

    def __init__(self, capacity: float, refusal: str) -> None:
        self._capacity = capacity
        self._refusal = refusal
        self._leases: dict[Lease, None] = {}
        self._held = 0.0

    def check(self, lease: Lease, size: float) -> None:
        """Raise if a lease could not grow to `size` now."""
        self._victims(lease, size, size)

    def hold(self, lease: Lease, size: float, final_size: float = 0) -> None:
        """Grow a lease to `size`, or raise. It is judged by the size that it will reach."""
        for victim in self._victims(lease, size, max(size, final_size)):
            self.release(victim)
            victim.evict(Overloaded(self._refusal))
        self._leases[lease] = None
        self._held += size - lease.held
        lease.held = size

    def release(self, lease: Lease) -> None:
        self._leases.pop(lease, None)
        self._held = self._held - lease.held if self._leases else 0
        lease.held = 0

    def _victims(self, lease: Lease, size: float, final_size: float) -> list[Lease]:
        total = self._held + size - lease.held
        if total <= self._capacity or self._held == lease.held:
            return []
        others = [other for other in reversed(self._leases) if other is not lease]
        totals = {lease.caller: final_size}
        for other in others:
            totals[other.caller] = totals.get(other.caller, 0) + other.held
        # Of equals the newest goes, since the least work has been spent on it.
        others.sort(key=lambda other: (totals[other.caller], other.held), reverse=True)
        victims = []
        for other in others:
            own = other.caller == lease.caller
            if other.held > 2 * final_size if own else totals[other.caller] > totals[lease.caller]:
                if total > _HEADROOM * self._capacity:
                    victims.append(other)
                    total -= other.held
                    totals[other.caller] -= other.held
                if total <= _HEADROOM * self._capacity:
                    return victims
        raise Overloaded(self._refusal)
