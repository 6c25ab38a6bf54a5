"""Who is in a task now. Membership lives in memory alone."""

import hmac
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from pydantic import Field

from coinfer.core.changes import Changes
from coinfer.core.class_list import ClassList
from coinfer.core.declarations import check_model, check_text, name_key
from coinfer.core.heartbeats import SILENCE_SECONDS
from coinfer.core.kinds import SINGLE_LABEL, other_kind
from coinfer.core.labels import label_key, lookalikes
from coinfer.core.settings import Settings
from coinfer.core.spec import MAX_CLASSES, MAX_INPUT_SIZE, ClientStatus, EncoderSpec, ModelSpec
from coinfer.errors import Forbidden, InvalidInput, NotFound, Overloaded, Unavailable
from coinfer.federation.breaker import CircuitBreaker
from coinfer.federation.links import SiteLink
from coinfer.federation.members import ClientProxy, ReadyClients
from coinfer.federation.pools import Pools, pool_key
from coinfer.strategies import strategy_of
from coinfer.strategies.relabelling import Relabelling

log = logging.getLogger(__name__)

_CAPPED = "its query cap is spent"
_LEFT_OUT = "none of its classes is in the network's class list"
_TWIN = "it serves the same model as {!r}, and their images count once; stop one of the two"
_UNPOOLED = "the aggregator is adding its part to those of the other sites"
_SWAP_SECONDS = 45.0
"""A client answers with a replaced model for a little longer than this."""
_MOST_COMPARED = 4000
"""Among more classes, looking for other spellings would hold up the heartbeats."""


class MembershipLimits(Settings):
    max_classes: int = Field(MAX_CLASSES, ge=1)
    """The most classes that one client may declare. The whole network may have twice as many."""
    max_input_size: int = Field(MAX_INPUT_SIZE, ge=1, le=MAX_INPUT_SIZE)
    """The largest input size that a client may declare."""
    max_clients: int = Field(1000, ge=1)
    """The most members at one time, in all tasks together."""


def _twin_key(declared: ClientStatus) -> str:
    return declared.twin_key if declared.state == "ready" else ""


class Membership:
    def __init__(
        self,
        limits: MembershipLimits,
        clock: Callable[[], float],
        encoder: EncoderSpec | None = None,
        changes: Changes | None = None,
        log: logging.Logger = log,
        kind: str = SINGLE_LABEL,
    ) -> None:
        self._log, self._kind = log, kind
        self.encoder = encoder
        self.pools = Pools(encoder)
        self.class_list: ClassList | None = None
        self.changes = Changes(changes)
        self.clock = clock
        self.screened: Callable[[ClientStatus], ClientStatus] = lambda status: status
        """May hold a ready client back."""
        self._limits = limits
        self._clients: dict[str, ClientProxy] = {}
        self._holders: Counter[str] = Counter()
        """For each class, the clients that have a label for it."""
        self._twins: dict[str, list[ClientProxy]] = {}
        """The ready clients that have each twin key, the earliest first."""
        self._ready: ReadyClients | None = None
        self.is_cut_off = False
        """Most clients have fallen silent together, and are held in case that passes."""
        self._outage_at = -math.inf

    def __iter__(self) -> Iterator[ClientProxy]:
        return iter(list(self._clients.values()))

    def __len__(self) -> int:
        return len(self._clients)

    def __getitem__(self, name: str) -> ClientProxy:
        client = self._clients.get(name_key(name))
        if client is None or client.status.name != name:
            raise NotFound(f"there is no client {name[:100]!r}; `coinfer clients` lists them")
        return client

    def ready(self) -> ReadyClients:
        """The same object until a client, or the model of one, comes or goes."""
        if self._ready is None:
            ready = [client.earlier or client for client in self if client.status.state == "ready"]
            self._ready = self.grouped(ready)
        return self._ready

    def grouped(self, clients: Iterable[ClientProxy]) -> ReadyClients:
        return ReadyClients(clients, self.encoder, self.pools)

    def soon_ready(self) -> ReadyClients:
        """Those that are ready, or wait only for their contribution to be pooled."""
        if not any(client.unpooled for client in self):
            return self.ready()
        return self.grouped(
            replace(client, status=client.unpooled) if client.unpooled else client.earlier or client
            for client in self
            if client.unpooled or client.status.state == "ready"
        )

    async def pool(self) -> None:
        """Pool the contributions of those that are soon ready. Call this again and again."""
        pools = self.pools
        pools.forget_all_but(client.declared for client in self)
        if not pools.is_slow or (pool := await self.soon_ready().pool()) is pools.serving:
            return
        # The members may have changed meanwhile, and nobody who is heard now may have to wait.
        wanted = self.soon_ready().cohort.derived(pool_key)
        heard = (c.unpooled or c.status for c in self if c.status.state == "ready")
        is_of_members = pools.serving.holds_only(client.declared for client in self)
        if wanted == pools.serving.key or (is_of_members and not wanted):
            return
        if all(map(pool.serves, heard)):
            pools.serve(pool)
            pools.forget_all_but(client.declared for client in self)
            self._ready = None
            self.refresh_all()

    def admit(
        self, status: ClientStatus, link: SiteLink, secret: str, address: str, elsewhere: int = 0
    ) -> ClientProxy:
        """`elsewhere` counts the members of other tasks, which share the limit on clients."""
        name = check_text("name", status.name)
        if holder := self._clients.get(name_key(name)):
            self._give_up_name(holder, secret)
        if len(self._clients) + elsewhere >= self._limits.max_clients:
            raise Overloaded(f"the network is full at {self._limits.max_clients} clients")
        nothing, breaker = ClientStatus(name), CircuitBreaker(self.clock)
        client = ClientProxy(link, secret, address, nothing, nothing, breaker, self.clock())
        self.update(client, status)
        self._clients[name_key(name)] = client
        self._log.info("%r joined from %s", name, address)
        return client

    def update(self, client: ClientProxy, status: ClientStatus) -> None:
        """With no model in `status`, it keeps the one before. A refusal changes nothing."""
        if client.gone.is_set():
            return
        before = client.declared
        if status.state in ("screening", "suspended"):
            raise InvalidInput("a client's state must be training, ready or leaving")
        if status.state == "ready" and not (status.model or before.model):
            raise InvalidInput("a ready client must describe its model")
        if not 0 <= status.progress <= 1:
            raise InvalidInput("a client's progress must be from 0 to 1")
        check_text("recipe", status.recipe)
        for what, text in [("defence", status.defence), ("twin key", status.twin_key)]:
            if text:
                check_text(what, text)
        if status.model:
            contribution = self._contribution_of(client, status.model)
            self._hold_classes(client, self._checked_classes(client, status.model))
            is_swap = client.status.state == "ready" and not client.earlier
            client.earlier = replace(client) if is_swap else None
            if client.status.state == "ready":
                self._ready = None
            client.contribution = contribution
            self._relabel(client, status.model)
            if before.model and before.model.model_id != status.model.model_id:
                client.breaker = CircuitBreaker(self.clock)
            self._log.info("%r serves the model %s", before.name, status.model.model_id)
            for warning in status.model.warnings:
                self._log.warning("%r warns: %s", before.name, warning)
        model = status.model or before.model
        client.declared = replace(status, name=before.name, model=model, reason="")
        self._regroup(client, _twin_key(before), _twin_key(client.declared))
        self.refresh(client)

    def _regroup(self, client: ClientProxy, old_key: str, new_key: str) -> None:
        """Of clients that serve one model, only the earliest is heard."""
        if old_key == new_key:
            return
        client.twin_warning = ""
        if old_key:
            self._twins[old_key].remove(client)
            if not self._twins[old_key]:
                del self._twins[old_key]
        if new_key:
            self._twins.setdefault(new_key, []).append(client)
        for key in self._twins.keys() & {old_key, new_key}:
            first, *later = self._twins[key]
            first.twin_warning = ""
            for twin in later:
                twin.twin_warning = _TWIN.format(first.declared.name)
            for twin in self._twins[key]:
                self.refresh(twin)

    def fix_classes(self, classes: ClassList | None) -> None:
        """From now on every model is heard in these classes, with no retraining."""
        self.class_list = classes
        for client in self:
            if client.declared.model:
                client.earlier = self._ready = None
                self._relabel(client, client.declared.model)
        self.refresh_all()

    def refresh_all(self) -> None:
        for client in self:
            self.refresh(client)
        self.changes.announce()

    def _relabel(self, client: ClientProxy, model: ModelSpec) -> None:
        if self.class_list:
            client.relabelling = Relabelling(model, self.class_list)
            model, warnings = client.relabelling.model, client.relabelling.warnings
        else:
            client.relabelling, warnings = None, self._other_spellings(client, model)
        for warning in warnings:
            if warning not in client.class_warnings:
                self._log.warning("%r: %s", client.declared.name, warning)
        client.class_warnings = tuple(warnings)
        client.shown_model = replace(model, warnings=(*model.warnings, *warnings))

    def _other_spellings(self, client: ClientProxy, model: ModelSpec) -> list[str]:
        new = [label for label in model.labels if self._holders[label_key(label)] == 1]
        if not new or len(self._holders) > _MOST_COMPARED:
            return []
        return [
            f"its class {label!r} looks like the network's {other!r}, and counts as another; if "
            "they are one, rename it, or have the operator make it an alias in --classes"
            for label, other in lookalikes(new, sorted(self._holders.keys() - client.classes))[:5]
        ]

    def heard(self, client: ClientProxy, capped_seconds: float = 0.0) -> None:
        """A heartbeat, which says for how much longer the client's query cap is spent."""
        client.heard_at = self.clock()
        was_capped = bool(client.capped_until)
        client.capped_until = client.heard_at + capped_seconds if 0 < capped_seconds < 1e9 else 0.0
        if was_capped != bool(client.capped_until) or client.earlier:
            self.refresh(client)

    def refresh(self, client: ClientProxy) -> None:
        """Bring its status in line with what it declared, its breaker, cap and screening."""
        before = client.status
        status = replace(client.declared, model=client.shown_model, twin_key="")
        if client.twin_warning:
            status = replace(status, state="suspended", reason=client.twin_warning)
        if status.state == "ready" and status.model and status.model.is_empty:
            status = replace(status, state="suspended", reason=_LEFT_OUT)
        if status.state == "ready" and (client.capped_until or client.breaker.is_open):
            reason = _CAPPED if client.capped_until else client.trouble
            status = replace(status, state="suspended", reason=reason)
        client.unscreened, earlier, client.earlier = None, client.earlier, None
        if status.state == "ready" and (held := self.screened(status)) is not status:
            client.unscreened, status = status, held
        client.unpooled = status if status.state == "ready" and self.pools.lacks(status) else None
        if client.unpooled:
            status = replace(status, state="screening", reason=_UNPOOLED)
        if (
            status.state == "screening"
            and earlier
            and not self.pools.lacks(earlier.status)
            and self.screened(earlier.status).state != "suspended"
            and self.clock() - earlier.heard_at < _SWAP_SECONDS
        ):
            client.earlier, status = earlier, earlier.status
        answers_changed = status.model is not before.model or status.defence != before.defence
        if status.state != before.state or answers_changed or client.earlier is not earlier:
            self._ready = None
        if status != before or status.model is not before.model:
            client.status = status
            self.changes.announce()

    def remove(self, client: ClientProxy, why: str) -> None:
        if client.gone.is_set():
            return
        client.gone.set()
        # No query waits for a client that is known to be gone.
        for call in client.calls:
            call.cancel()
        self._hold_classes(client, frozenset())
        del self._clients[name_key(client.status.name)]
        self._regroup(client, _twin_key(client.declared), "")
        left = client.status.state == "leaving"
        self._log.info("%r is gone: %s", client.status.name, "it left" if left else why)
        self._ready = None
        self.changes.announce()

    def remove_silent(self, quorum: int, patience: float) -> None:
        """Call this twice a second.

        When most fall silent at once, the fault is in the links or in this process, and a query
        may still get its answers. They then stay for `patience` seconds, and once the stall is over
        each has the usual time to be heard.
        """
        now = self.clock()
        ready = [client for client in self if client.status.state == "ready"]
        heard = sum(now - client.heard_at < SILENCE_SECONDS / 2 for client in ready)
        self.is_cut_off = heard < len(ready) and (heard < quorum or 2 * heard < len(ready))
        if self.is_cut_off:
            self._outage_at = now
        for client in self:
            silence = now - client.heard_at
            if silence > patience or min(silence, now - self._outage_at) > SILENCE_SECONDS:
                self.remove(client, "it missed its heartbeats")

    def check(self, model: ModelSpec) -> None:
        """Refuse a model that no member could serve in this task."""
        check_model(model, self._limits.max_classes, self._limits.max_input_size)
        if (strategy := strategy_of(model)).kind != self._kind:
            raise InvalidInput(other_kind(f"a {strategy.kind} model", self._kind))
        strategy.check(model, self.encoder)

    def _contribution_of(self, client: ClientProxy, model: ModelSpec) -> object:
        self.check(model)
        if not model.contribution:
            return None
        if client.given and client.given[0] == model:
            return client.given[1]
        if client.declared.model == model:
            return client.contribution
        raise InvalidInput("a client must give a model's contribution before it declares the model")

    def _give_up_name(self, holder: ClientProxy, secret: str) -> None:
        silence = self.clock() - holder.heard_at
        # The same process may come back before its broken stream is noticed.
        if hmac.compare_digest(holder.secret, secret):
            if silence < SILENCE_SECONDS / 2:
                raise Unavailable("this client is a member already, by another address")
        elif silence < SILENCE_SECONDS:
            raise Forbidden(
                f"the name {holder.status.name!r} belongs to a live client; pass another --name"
            )
        self.remove(holder, "its name was taken up again")

    def _checked_classes(self, client: ClientProxy, model: ModelSpec) -> frozenset[str]:
        """Every result is laid out on the union of the classes, so that is bounded too."""
        classes = frozenset(map(label_key, model.labels))
        brought = sum(key not in self._holders for key in classes)
        dropped = sum(self._holders[key] == 1 for key in client.classes - classes)
        if len(self._holders) + brought - dropped > (most := 2 * self._limits.max_classes):
            raise InvalidInput(
                f"this model would take the network past {most} classes; "
                "ask the operator to raise --max-classes"
            )
        return classes

    def _hold_classes(self, client: ClientProxy, classes: frozenset[str]) -> None:
        self._holders.update(classes)
        for key in client.classes:
            self._holders[key] -= 1
            if not self._holders[key]:
                del self._holders[key]
        client.classes = classes
