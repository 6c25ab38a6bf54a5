"""What the strategies have made of the members' contributions, which may take seconds."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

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


_EMPTY = Pool((), frozenset(), {})


class Pools:
    def __init__(self, encoder: EncoderSpec | None = None) -> None:
        self.is_slow = bool(encoder and encoder.width > _WIDEST_AWAITED)
        """If so, queries use `serving`, and a site is not heard until that has its part."""
        self.serving = _EMPTY
        self._latest: tuple[Key, frozenset[object], asyncio.Future[Pool]] | None = None

    def lacks(self, client: ClientStatus) -> bool:
        """Whether a ready client must wait for a pool."""
        return self.is_slow and _contributes(client) and _part(client) not in self.serving.parts

    async def of(self, cohort: Cohort, contributions: Sequence[object]) -> Pool:
        """The pool of exactly these clients."""
        if (key := cohort.derived(pool_key)) in (self.serving.key, ()):
            return self.serving if key else _EMPTY
        if not self._latest or self._latest[0] != key:
            parts = frozenset(map(_part, (c for c in cohort.clients if _contributes(c))))
            work = asyncio.get_running_loop().run_in_executor(
                None, lambda: Pool(key, parts, pooled(cohort, contributions))
            )
            self._latest = key, parts, work
        try:
            return await asyncio.shield(self._latest[2])
        except Exception:
            self._latest = None
            raise

    def forget_all_but(self, members: Iterable[ClientStatus]) -> None:
        """Drop the spare pool if it holds a part of a site that has left, or of an old model."""
        if self._latest and not self._latest[1] <= {_part(c) for c in members if c.model}:
            self._latest = None


def _contributes(client: ClientStatus) -> bool:
    return bool(client.model and client.model.contribution)
