"""Audits that nobody asked for: once in a period, and whenever a verdict is stale."""

import asyncio
import logging
import time
from dataclasses import dataclass

from coinfer.core.audits import Conditions
from coinfer.core.tasks import TaskStatus
from coinfer.errors import CoinferError, Forbidden
from coinfer.transport.aggregators import Aggregators
from coinfer_auditor.queue import AuditQueue
from coinfer_auditor.settings import AuditorSettings
from coinfer_auditor.staleness import Judge
from coinfer_auditor.store import AuditStore

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_RETRY_SECONDS = 300.0


@dataclass(frozen=True)
class Attempt:
    conditions: Conditions | None
    at: float
    audit_id: str | None
    """None if it was refused."""


def subjects(task: TaskStatus) -> list[str | None]:
    """What can be audited now. None is the combined answer."""
    # While clients still train, the combined answer is about to change again.
    if task.models and not any(each.state == "training" for each in task.clients):
        return [*task.models, None]
    return [*task.models]


class Schedule:
    def __init__(
        self,
        settings: AuditorSettings,
        aggregators: Aggregators,
        queue: AuditQueue,
        store: AuditStore,
    ) -> None:
        self._settings = settings
        self._aggregators = aggregators
        self._queue = queue
        self._store = store
        self._attempts = {
            subject: Attempt(audit.conditions, audit.created.timestamp(), audit.id)
            for subject, audit in store.latest.items()
            if audit.report
        }

    async def keep(self) -> None:
        while self._settings.audit_every or self._settings.audit_on_change:
            for task in self._aggregators.statuses():
                judge = Judge(task)
                for client in subjects(task):
                    if self._due(task.name, client, judge):
                        await self._attempt(task.name, client, judge.conditions)
            await asyncio.sleep(_LOOK_SECONDS)

    def _due(self, task: str, client: str | None, judge: Judge) -> bool:
        if (last := self._attempts.get((task, client))) is None:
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

    async def _attempt(self, task: str, client: str | None, conditions: Conditions) -> None:
        audit_id = None
        try:
            audit_id = (await self._queue.start(task, client)).id
        except CoinferError as error:
            # A client without consent is nothing unusual.
            log.log(logging.DEBUG if isinstance(error, Forbidden) else logging.WARNING, "%s", error)
        self._attempts[task, client] = Attempt(conditions, time.time(), audit_id)
