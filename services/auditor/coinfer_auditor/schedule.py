"""Audits that nobody asked for: once in a period, and whenever a verdict is stale."""

import asyncio
import logging
import time
from dataclasses import dataclass

from coinfer.core.audits import Conditions
from coinfer.errors import CoinferError, Forbidden
from coinfer.federation.replicas import NetworkStatus
from coinfer_auditor.queue import AuditQueue
from coinfer_auditor.settings import AuditorSettings
from coinfer_auditor.staleness import Judge
from coinfer_auditor.store import AuditStore
from coinfer_auditor.watcher import Watcher

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_RETRY_SECONDS = 300.0


@dataclass(frozen=True)
class Attempt:
    conditions: Conditions | None
    at: float
    audit_id: str | None
    """None if it was refused."""


def subjects(network: NetworkStatus) -> list[str | None]:
    """What can be audited now. None is the network."""
    # While clients still train, the combined answer is about to change again.
    if network.models and not any(each.state == "training" for each in network.clients):
        return [*network.models, None]
    return [*network.models]


class Schedule:
    def __init__(
        self, settings: AuditorSettings, watcher: Watcher, queue: AuditQueue, store: AuditStore
    ) -> None:
        self._settings = settings
        self._watcher = watcher
        self._queue = queue
        self._store = store
        self._attempts = {
            client: Attempt(audit.conditions, audit.created.timestamp(), audit.id)
            for client, audit in store.latest.items()
            if audit.report
        }

    async def keep(self) -> None:
        while self._settings.audit_every or self._settings.audit_on_change:
            if self._watcher.networks:
                judge = Judge(network := self._watcher.best()[1])
                for client in subjects(network):
                    if self._due(client, judge):
                        await self._attempt(client, judge.conditions)
            await asyncio.sleep(_LOOK_SECONDS)

    def _due(self, client: str | None, judge: Judge) -> bool:
        if (last := self._attempts.get(client)) is None:
            return True
        audit, age = self._store.audits.get(last.audit_id or ""), time.time() - last.at
        if audit and not audit.ended:
            return False
        failed = last.audit_id is None or (audit is not None and audit.state == "failed")
        return (
            (self._settings.audit_on_change and bool(judge.changes(client, last.conditions)))
            or (failed and age >= _RETRY_SECONDS)
            or age >= (self._settings.audit_every or float("inf"))
        )

    async def _attempt(self, client: str | None, conditions: Conditions) -> None:
        audit_id = None
        try:
            audit_id = (await self._queue.start(client)).id
        except CoinferError as error:
            # A client without consent is nothing unusual.
            log.log(logging.DEBUG if isinstance(error, Forbidden) else logging.WARNING, "%s", error)
        self._attempts[client] = Attempt(conditions, time.time(), audit_id)
