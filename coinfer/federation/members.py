"""One member of a task, and those that a query goes to."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from coinfer.core.arrays import Tensors
from coinfer.core.spec import ClientStatus, EncoderSpec, ModelSpec
from coinfer.federation.breaker import CircuitBreaker
from coinfer.federation.links import SiteLink
from coinfer.federation.pools import Pool, Pools, pool_key
from coinfer.strategies import Cohort, strategy_of
from coinfer.strategies.planning import CohortPlan
from coinfer.strategies.relabelling import Relabelling


@dataclass(eq=False)
class ClientProxy:
    """One client, for as long as it is a member."""

    link: SiteLink
    secret: str
    """Tells the same process, when it comes back, from another that wants its name."""
    address: str
    declared: ClientStatus
    status: ClientStatus
    """With `shown_model`, and perhaps suspended. Both are replaced and never changed."""
    breaker: CircuitBreaker
    heard_at: float
    classes: frozenset[str] = frozenset()
    capped_until: float = 0.0
    trouble: str = ""
    """Its last failure, in words."""
    contribution: object = None
    """That of the model which it has declared. It lives here alone, and so goes with the client."""
    given: tuple[ModelSpec, object] | None = None
    """The model that it may declare next, and that model's contribution."""
    is_giving: bool = False
    relabelling: Relabelling | None = None
    class_warnings: tuple[str, ...] = ()
    twin_warning: str = ""
    """Set while an earlier member serves the same model."""
    shown_model: ModelSpec | None = None
    """The declared model, relabelled and with the class warnings."""
    unscreened: ClientStatus | None = None
    """Its status as it would be, while its screening holds it back."""
    unpooled: ClientStatus | None = None
    """Likewise, while it waits for its contribution to be pooled with the others."""
    earlier: "ClientProxy | None" = None
    """Itself with the model before, which answers while the new one waits for either."""
    kept: frozenset[str] = frozenset()
    """The ids of the models that it serves for snapshots."""
    kept_contributions: dict[str, object] = field(default_factory=dict)
    """Theirs, by digest."""
    calls: set[asyncio.Task[Any]] = field(default_factory=set)
    gone: asyncio.Event = field(default_factory=asyncio.Event)


class ReadyClients:
    """The clients that a query goes to, and their models, as they were at one moment."""

    def __init__(
        self, clients: Iterable[ClientProxy], encoder: EncoderSpec | None, pools: Pools
    ) -> None:
        self.clients = clients = sorted(clients, key=lambda client: client.status.name)
        self.encoder = encoder
        self._pools = pools
        self.contributions = [client.contribution for client in clients]
        self._plan: tuple[Pool, CohortPlan] | None = None
        self.statuses = [client.status for client in clients]
        self.models = [client.declared.model for client in clients if client.declared.model]
        """As they answer, in their own classes."""
        self._relabellings = {
            row: client.relabelling
            for row, client in enumerate(clients)
            if client.relabelling and not client.relabelling.only_renames
        }
        self.answer_bytes = sum(strategy_of(model).reply_bytes(model) for model in self.models)
        """Of all their answers about one image."""

    @cached_property
    def cohort(self) -> Cohort:
        return Cohort(self.statuses)

    def taking(self, query: Tensors) -> "ReadyClients":
        """Those that can answer a query which has pixels, features or both."""
        return self if len(query) > 1 else self._by_form["features" in query] or self

    @cached_property
    def _by_form(self) -> list["ReadyClients | None"]:
        """None stands for itself, as a cycle would keep a leaver's contribution in memory."""
        forms = [model.takes_features(self.encoder) for model in self.models]
        pairs = list(zip(self.clients, forms, strict=True))
        parts = ([client for client, form in pairs if form == wanted] for wanted in (False, True))
        own = self.encoder, self._pools
        return [None if part == self.clients else ReadyClients(part, *own) for part in parts]

    async def pool(self) -> Pool:
        """That of exactly these clients, so that one which has left has no part in it."""
        if self._plan and self._is_exact(self._plan[0]):
            return self._plan[0]
        return await self._pools.of(self.cohort, self.contributions)

    async def plan(self) -> CohortPlan:
        return self._plan_on(await self.pool())

    async def prompt_plan(self) -> tuple[CohortPlan, bool]:
        """A plan that waits for no slow pooling, and whether it is exact."""
        serving = self._pools.serving
        if self._pools.is_slow and any(self.contributions) and not self._is_exact(serving):
            return self._plan_on(serving), False
        return await self.plan(), True

    def _is_exact(self, pool: Pool) -> bool:
        return pool.key == self.cohort.derived(pool_key)

    def _plan_on(self, pool: Pool) -> CohortPlan:
        if not self._plan or self._plan[0] is not pool:
            plan = CohortPlan(self.cohort, pool.by_strategy, self.encoder, self._relabellings)
            self._plan = pool, plan
        return self._plan[1]
