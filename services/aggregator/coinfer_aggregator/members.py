"""Who is in the network now. Membership lives in memory alone, for as long as each stream."""

import asyncio
import hmac
import logging
import math
import time
from dataclasses import dataclass, field
from typing import Any

from coinfer.aggregation import Cohort
from coinfer.core.changes import Changes
from coinfer.core.declarations import check_model, check_text, name_key
from coinfer.core.labels import label_key
from coinfer.errors import Forbidden, InvalidInput, NotFound, Overloaded, Unavailable
from coinfer.transport.channels import SILENCE_SECONDS
from coinfer.transport.statuses import unpack_client, unpack_model
from coinfer.v1.common_pb2 import (
    STATE_LEAVING,
    STATE_READY,
    STATE_SUSPENDED,
    STATE_TRAINING,
    ClientInfo,
    ModelInfo,
)
from coinfer_aggregator.links import Link
from coinfer_aggregator.metrics import AggregatorMetrics
from coinfer_aggregator.settings import AggregatorSettings

log = logging.getLogger(__name__)

_STRIKES = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 30.0


@dataclass(eq=False)
class Member:
    link: Link
    info: ClientInfo = field(default_factory=ClientInfo)
    """Replaced and never changed, so a query in flight keeps the model that it asked."""
    classes: frozenset[str] = frozenset()
    calls: set[asyncio.Task[Any]] = field(default_factory=set)
    strikes: int = 0
    excused: int = 0
    """Deadlines in a row that it missed when the load may have been to blame."""
    suspended_until: float = 0.0
    trouble: str = ""
    """The cause of its last failed call, for the log."""
    heard_at: float = field(default_factory=time.monotonic)

    def shown(self) -> ClientInfo:
        info = ClientInfo()
        info.CopyFrom(self.info)
        if self.suspended_until and info.state == STATE_READY:
            info.state = STATE_SUSPENDED
        return info


class Panel:
    """The members that a query goes to, as they were at one moment."""

    def __init__(self, members: list[Member]) -> None:
        self.members = members
        self.infos = [member.info for member in members]
        self.cohort = Cohort([unpack_client(info) for info in self.infos])


class Membership:
    def __init__(self, metrics: AggregatorMetrics, limits: AggregatorSettings) -> None:
        self.changes = Changes()
        self._members: dict[str, Member] = {}
        self._panel: Panel | None = None
        self._metrics = metrics
        self._limits = limits

    def __getitem__(self, name: str) -> Member:
        if name not in self._members:
            raise NotFound(f"there is no client {name[:100]!r}; `coinfer clients` lists them")
        return self._members[name]

    def clients(self) -> list[ClientInfo]:
        return [self._members[name].shown() for name in sorted(self._members)]

    def panel(self) -> Panel:
        if self._panel is None:
            members = [self._members[name] for name in sorted(self._members)]
            self._panel = Panel(
                [m for m in members if m.info.state == STATE_READY and not m.suspended_until]
            )
        return self._panel

    def holds(self, member: Member) -> bool:
        return self._members.get(member.info.name) is member

    def admit(self, member: Member, info: ClientInfo) -> None:
        member.info = ClientInfo(name=check_text("name", info.name))
        key = name_key(info.name)
        if holder := next((m for name, m in self._members.items() if name_key(name) == key), None):
            # The same process may come back before its broken stream is noticed.
            if not hmac.compare_digest(holder.link.token, member.link.token):
                raise Forbidden(
                    f"the name {holder.info.name!r} belongs to a live client; pass another --name"
                )
            if time.monotonic() - holder.heard_at < SILENCE_SECONDS / 2:
                raise Unavailable("this client is a member already, by another address")
            self.remove(holder, "reconnected")
        if len(self._members) >= self._limits.max_clients:
            raise Overloaded(f"the network is full at {self._limits.max_clients} clients")
        self._declare(member, info)
        self._members[info.name] = member
        self._metrics.add_client(info.name)
        log.info("%r joined from %s", info.name, member.link.address)
        self._changed()

    def update(self, member: Member, info: ClientInfo) -> None:
        before = member.info
        self._declare(member, info)
        if member.info.model.model_id != before.model.model_id:
            member.strikes, member.suspended_until = 0, 0.0
            log.info("%r serves the model %s", before.name, info.model.model_id)
        if info.HasField("model") or info.state != before.state:
            self._changed()
        else:
            self.changes.announce()

    def remove(self, member: Member, why: str) -> None:
        # No query waits for a client that is known to be gone.
        for call in member.calls:
            call.cancel()
        if self.holds(member):
            del self._members[member.info.name]
            self._metrics.remove_client(member.info.name)
            log.info("%r is gone: %s", member.info.name, why)
            self._changed()

    def strike(self, member: Member, reason: str) -> None:
        """Count a failure. A few in a row set the client aside, for longer each time."""
        if member.suspended_until or not self.holds(member):
            return
        member.strikes += 1
        if member.strikes >= _STRIKES:
            self._suspend(member, reason)
            self._changed()

    def due_for_trial(self) -> list[Member]:
        """Those whose pause is over, who stay aside until `end_trial`, and those often excused."""
        due = []
        for member in self._members.values():
            if 0 < member.suspended_until <= time.monotonic():
                member.suspended_until = math.inf
            elif member.suspended_until or member.excused < _STRIKES:
                continue
            member.excused = 0
            due.append(member)
        return due

    def end_trial(self, member: Member, failure: str | None) -> None:
        """Strikes stay until it answers a real query, so one more failure sets it aside again."""
        if failure:
            member.strikes = max(member.strikes + 1, _STRIKES)
            self._suspend(member, failure)
            self._changed()
        elif member.suspended_until:
            member.suspended_until = 0.0
            log.info("%r is back", member.info.name)
            self._changed()

    def _suspend(self, member: Member, reason: str) -> None:
        pause = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(member.strikes - _STRIKES, 10))
        member.suspended_until = time.monotonic() + pause
        cause = f"error: {member.trouble[:300]!r}" if reason == "error" else reason
        log.warning(
            "%r at %s keeps failing (%s); set aside for %g s",
            *(member.info.name, member.link.address, cause, pause),
        )

    def _classes(self, member: Member, model: ModelInfo) -> frozenset[str]:
        """Every answer is laid out on the union of the classes, so that is bounded too."""
        check_model(unpack_model(model, ""), self._limits.max_classes, self._limits.max_input_size)
        own = frozenset(map(label_key, model.labels))
        others = (other.classes for other in self._members.values() if other is not member)
        if len(own.union(*others)) > (most := 2 * self._limits.max_classes):
            raise InvalidInput(
                f"this model would take the network past {most} classes; "
                "ask the operator to raise --max-classes"
            )
        return own

    def _declare(self, member: Member, info: ClientInfo) -> None:
        # Fields that this release does not know would be passed on to every gateway unchecked.
        info.DiscardUnknownFields()
        before = member.info
        if info.HasField("model"):
            member.classes = self._classes(member, info.model)
        source = info if info.HasField("model") else before
        if info.state not in (STATE_TRAINING, STATE_READY, STATE_LEAVING):
            raise InvalidInput("a client's state must be training, ready or leaving")
        if info.state == STATE_READY and not source.HasField("model"):
            raise InvalidInput("a ready client must describe its model")
        if not 0 <= info.progress <= 1:
            raise InvalidInput("a client's progress must be from 0 to 1")
        member.info = ClientInfo(
            name=before.name,
            state=info.state,
            progress=info.progress,
            recipe=check_text("recipe", info.recipe),
            model=source.model if source.HasField("model") else None,
        )

    def _changed(self) -> None:
        self._panel = None
        self._metrics.count_states(member.shown().state for member in self._members.values())
        self.changes.announce()
