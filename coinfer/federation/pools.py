"""What the strategies have made of the members' contributions, which may take seconds."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from coinfer.core.spec import ClientStatus, EncoderSpec
from coinfer.strategies import Cohort
from coinfer.strategies.planning import pooled

_WIDEST_AWAITED = 1024
"""Pooling for so many features takes less time than a query may wait."""
Key = tuple[tuple[object, ...], ...]


def pool_key(cohort: Cohort) -> Key:
    """Equal for cohorts that the same pool is exact for. Use `cohort.derived`."""
    pairs = zip(cohort.clients, cohort.models, strict=True)
    return tuple(
        (*_part(client), model.labels, model.counts)
        for client, model in pairs
        if model.contribution
    )


def _part(client: ClientStatus) -> tuple[object, ...]:
    assert client.model
    return client.name, client.model.contribution, client.model.noise, client.model.revision


@dataclass(frozen=True, eq=False)
class Pool:
    key: Key
    parts: frozenset[tuple[object, ...]]
    by_strategy: dict[str, object]

    def serves(self, client: ClientStatus) -> bool:
        return not _contributes(client) or _part(client) in self.parts

    def holds_only(self, members: Iterable[ClientStatus]) -> bool:
        return self.parts <= _parts(members)


_EMPTY = Pool((), frozenset(), {})


class Pools:
    def __init__(self, encoder: EncoderSpec | None = None) -> None:
        self.is_slow = bool(encoder and encoder.width > _WIDEST_AWAITED)
        """If so, queries use `serving`, and a site is not heard until that has its part."""
        self.serving = _EMPTY
        self.in_use: WeakValueDictionary[Key, Pool] = WeakValueDictionary()
        """A task's snapshots share this with it, as they often have the very same members."""
        self._spare = _EMPTY
        """The one that served before, for a site that is set aside and comes back."""
        self._latest: tuple[Key, frozenset[object], asyncio.Future[Pool]] | None = None

    def lacks(self, client: ClientStatus) -> bool:
        """Whether a ready client must wait for a pool."""
        return self.is_slow and not self.serving.serves(client)

    async def of(self, cohort: Cohort, contributions: Sequence[object]) -> Pool:
        """The pool of exactly these clients."""
        key = cohort.derived(pool_key)
        for pool in _EMPTY, self.serving, self._spare, self.in_use.get(key, _EMPTY):
            if pool.key == key:
                return pool
        if not self._latest or self._latest[0] != key:
            parts = _parts(cohort.clients)
            work = asyncio.get_running_loop().run_in_executor(
                None, lambda: Pool(key, parts, pooled(cohort, contributions))
            )
            self._latest = key, parts, work
        try:
            return await asyncio.shield(self._latest[2])
        except Exception:
            self._latest = None
            raise

    def serve(self, pool: Pool) -> None:
        self._spare, self.serving = self.serving, pool
        self.in_use[pool.key] = pool

    def forget_all_but(self, members: Iterable[ClientStatus]) -> None:
        """Drop the idle pools that hold a part of a site that has left, or of an old model."""
        parts = _parts(members)
        if self._latest and not self._latest[1] <= parts:
            self._latest = None
        if not self._spare.parts <= parts:
            self._spare = _EMPTY


def _parts(clients: Iterable[ClientStatus]) -> frozenset[tuple[object, ...]]:
    return frozenset(map(_part, filter(_contributes, clients)))


def _contributes(client: ClientStatus) -> bool:
    return bool(client.model and client.model.contribution)
