"""Audits that nobody asked for: once in a period, and whenever a model is new."""

import asyncio
import logging
import time
from dataclasses import dataclass

from coinfer.errors import CoinferError, Forbidden
from coinfer.federation.replicas import NetworkStatus
from coinfer_auditor.queue import AuditQueue
from coinfer_auditor.settings import AuditorSettings
from coinfer_auditor.store import AuditStore
from coinfer_auditor.watcher import Watcher

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_RETRY_SECONDS = 300.0


@dataclass(frozen=True)
class Attempt:
    models: dict[str, str]
    at: float
    audit_id: str | None
    """None if it was refused."""


def subjects(network: NetworkStatus) -> dict[str | None, dict[str, str]]:
    """What can be audited now, with the models that it consists of. None is the network."""
    models = {name: model.model_id for name, model in network.models.items()}
    found: dict[str | None, dict[str, str]] = {name: {name: models[name]} for name in models}
    # While clients still train, the combined answer is about to change again.
    if models and not any(each.state == "training" for each in network.clients):
        found[None] = models
    return found


class Schedule:
    def __init__(
        self, settings: AuditorSettings, watcher: Watcher, queue: AuditQueue, store: AuditStore
    ) -> None:
        self._settings = settings
        self._watcher = watcher
        self._queue = queue
        self._store = store
        self._attempts = {
            client: Attempt(audit.report.models, audit.created.timestamp(), audit.id)
            for client, audit in store.latest.items()
            if audit.report
        }

    async def keep(self) -> None:
        while self._settings.audit_every or self._settings.audit_on_change:
            if self._watcher.networks:
                for client, models in subjects(self._watcher.best()[1]).items():
                    if self._due(self._attempts.get(client), models):
                        await self._attempt(client, models)
            await asyncio.sleep(_LOOK_SECONDS)

    def _due(self, last: Attempt | None, models: dict[str, str]) -> bool:
        if last is None:
            return True
        audit, age = self._store.audits.get(last.audit_id or ""), time.time() - last.at
        if audit and not audit.ended:
            return False
        failed = last.audit_id is None or (audit is not None and audit.state == "failed")
        return (
            (self._settings.audit_on_change and models != last.models)
            or (failed and age >= _RETRY_SECONDS)
            or age >= (self._settings.audit_every or float("inf"))
        )

    async def _attempt(self, client: str | None, models: dict[str, str]) -> None:
        audit_id = None
        try:
            audit_id = (await self._queue.start(client)).id
        except CoinferError as error:
            # A client without consent is nothing unusual.
            log.log(logging.DEBUG if isinstance(error, Forbidden) else logging.WARNING, "%s", error)
        self._attempts[client] = Attempt(models, time.time(), audit_id)
