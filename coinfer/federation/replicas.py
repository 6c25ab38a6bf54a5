"""The aggregators that hold one task: balancing over them, failing over, and hedging."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from coinfer.core.tasks import Artifact, TaskStatus
from coinfer.errors import CoinferError, DeadlineExceeded, Unavailable

_Link = TypeVar("_Link")
_Reply = TypeVar("_Reply")

_ABSENT = "no aggregator holds the task now; try again"
_QUIET_SECONDS = 3.0
"""An aggregator that has sent no heartbeat for this long is asked only if there is no other."""


@dataclass(eq=False)
class Replica(Generic[_Link]):
    """One aggregator, and the task as it describes it."""

    link: _Link
    status: TaskStatus = field(default_factory=TaskStatus)
    heard_at: float = 0.0
    replied_at: float = float("-inf")
    stalled: bool = False
    """It has not been heard since it left a query unanswered, or it cannot hear its clients."""
    lacks: Sequence[tuple[Artifact, _Link]] = ()
    """What another has installed more recently, and that other."""
    is_outdated: bool = False
    """Another has a later snapshot under this name, so this one is never asked."""


class Replicas(Generic[_Link]):
    def __init__(self, clock: Callable[[], float]) -> None:
        self.all: list[Replica[_Link]] = []
        self._clock = clock
        self._turn = itertools.count()

    def heard(self, replica: Replica[_Link], cut_off: bool = False) -> None:
        """It sent a heartbeat. A new one is asked from now on."""
        replica.heard_at, replica.stalled = self._clock(), cut_off
        if replica not in self.all:
            self.all.append(replica)
        self._compare()

    def remove(self, replica: Replica[_Link]) -> None:
        if replica in self.all:
            self.all.remove(replica)
        self._compare()

    def _compare(self) -> None:
        held = [(each, replica.link) for replica in self.all for each in replica.status.installed]
        held.sort(key=lambda pair: (pair[0].time, pair[0].digest))
        latest = {(each.kind, each.name): (each, link) for each, link in held}
        copies = filter(None, (replica.status.snapshot for replica in self.all))
        newest = max(copies, key=lambda s: (s.created, s.is_sealed, s.time), default=None)
        for replica in self.all:
            copy = replica.status.snapshot
            replica.is_outdated = bool(copy and newest and copy.digest != newest.digest)
            own = {(each.kind, each.name): each.digest for each in replica.status.installed}
            replica.lacks = [
                (new, link)
                for key, (new, link) in latest.items()
                if new.digest != own.get(key, new.digest if new.on_request else "")
            ]

    @property
    def status(self) -> TaskStatus:
        """The task as the best aggregator describes it."""
        return self.best().status

    def best(self) -> Replica[_Link]:
        if not self.all:
            raise Unavailable(_ABSENT)
        return self.all[0] if len(self.all) == 1 else max(self.all, key=self._rank)

    async def query(
        self,
        send: Callable[[Replica[_Link], float], Awaitable[_Reply]],
        since: float,
        pinned: bool = False,
    ) -> _Reply:
        """`send(replica, seconds waited)` to one, and the next if it fails or seems frozen.

        What is `pinned` goes to the same one from every gateway, and to no other.
        """

        def in_time(replica: Replica[_Link]) -> Awaitable[_Reply]:
            waited = self._clock() - since
            if waited >= replica.status.deadline:
                raise DeadlineExceeded("the deadline passed in the queue; try again later")
            return send(replica, waited)

        if pinned and self.all:
            rank = self._rank(self.best())[:3]
            peers = (each for each in self.all if self._rank(each)[:3] == rank)
            return await in_time(min(peers, key=lambda each: str(each.link)))
        if len(self.all) < 2:
            return await self._first(in_time, Unavailable, [])
        return await self._hedged(in_time, since)

    async def ask_any(self, send: Callable[[Replica[_Link]], Awaitable[_Reply]]) -> _Reply:
        """The first reply that is no error, for what only some may have."""
        return await self._first(send, CoinferError, [])

    def _rank(self, replica: Replica[_Link]) -> tuple[bool, bool, int, bool]:
        """The highest is asked first. One that has just started has few clients."""
        lively = not replica.stalled and self._clock() - replica.heard_at < _QUIET_SECONDS
        return not replica.is_outdated, lively, len(replica.status.models), not replica.lacks

    async def _hedged(
        self, send: Callable[[Replica[_Link]], Awaitable[_Reply]], since: float
    ) -> _Reply:
        """Ask a second aggregator too, if the first has replied to nobody for half the time left.

        Heartbeats find a frozen one too late for a short deadline. One that is only busy keeps
        replying, so overload does not double itself.
        """
        sent = self._clock()
        tried: list[Replica[_Link]] = []
        patience = (self.best().status.deadline - (sent - since)) / 2
        attempts = [asyncio.create_task(self._first(send, Unavailable, tried))]
        try:
            done, _ = await asyncio.wait(attempts, timeout=max(patience, 0))
            if not done and tried and tried[-1].replied_at < sent + patience / 2:
                tried[-1].stalled = True
                attempts.append(asyncio.create_task(self._first(send, Unavailable, tried)))
                for attempt in asyncio.as_completed(attempts):
                    with contextlib.suppress(CoinferError):
                        return await attempt
            return await attempts[0]
        finally:
            for task in attempts:
                task.cancel()

    async def _first(
        self,
        send: Callable[[Replica[_Link]], Awaitable[_Reply]],
        passed_over: type[CoinferError],
        tried: list[Replica[_Link]],
    ) -> _Reply:
        failure: CoinferError | None = None
        while ranks := {r: self._rank(r) for r in self.all if r not in tried and not r.is_outdated}:
            highest = max(ranks.values())
            best = [replica for replica, rank in ranks.items() if rank == highest]
            tried.append(replica := best[next(self._turn) % len(best)])
            try:
                reply = await send(replica)
            except passed_over as error:
                failure = error
            else:
                replica.replied_at = self._clock()
                return reply
        raise failure or Unavailable(_ABSENT)
