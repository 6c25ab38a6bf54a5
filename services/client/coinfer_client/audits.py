"""Audits that the auditor orders. Each runs here in a child process, and only its report leaves."""

import asyncio
import contextlib
import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from coinfer.audit.home import HomeAudit
from coinfer.audit.settings import AuditSettings, check_references
from coinfer.audit.targets import Unauditable
from coinfer.core.audits import Report
from coinfer.core.child import run_in_child
from coinfer.core.lifecycle import race
from coinfer.errors import CoinferError, InvalidInput, Overloaded
from coinfer.privacy.defences import Defence
from coinfer.v1.aggregator_pb2 import AuditOrder, AuditProgress
from coinfer_client.settings import ClientSettings
from coinfer_client.state import ClientState
from coinfer_client.store import wait_for_lock

log = logging.getLogger(__name__)

_ABANDONED_SECONDS = 60.0
"""Longer than the auditor waits for a site whose link is down."""


class SiteAuditor:
    """One audit at a time. The auditor repeats its order to learn how far that has come."""

    def __init__(self, state: ClientState, settings: ClientSettings, defence: Defence) -> None:
        self._state = state
        self._settings = settings
        self._defence = defence
        self._jobs: asyncio.Queue[HomeAudit] = asyncio.Queue()
        self._order: AuditOrder | None = None
        self._progress = AuditProgress()
        self._asked_at = 0.0

    def answer(self, order: AuditOrder) -> AuditProgress:
        if order != self._order:
            if self._order and not (self._progress.report or self._progress.error):
                raise Overloaded(f"{self._state.name} runs another audit; ask again later")
            try:
                self._jobs.put_nowait(self._job(order))
            except CoinferError as error:
                return AuditProgress(error=str(error))
            self._order, self._progress = order, AuditProgress(stage="waiting for its turn")
        self._asked_at = time.monotonic()
        return self._progress

    async def run(self) -> None:
        while True:
            await race(self._finish(await self._jobs.get()), self._until_abandoned())

    def _job(self, order: AuditOrder) -> HomeAudit:
        check_references(order.references)
        try:
            options = AuditSettings(audit_images=order.images, level=order.level)
        except ValidationError:
            raise InvalidInput("the order's --audit-images or --level is out of range") from None
        folder, own = self._state.model(order.model_id).folder, self._settings
        return HomeAudit(
            self._state.name, folder, own.data, options, self._defence, order.references, own.state
        )

    async def _finish(self, job: HomeAudit) -> None:
        log.info("auditing %s, as the auditor asks", job.folder)
        try:
            report = await self._audit(job)
        except (CoinferError, OSError) as error:
            log.error("the audit failed: %s", error)
            # Other messages may name the site's files.
            told = isinstance(error, Unauditable)
            self._progress = AuditProgress(error=str(error) if told else "see the client's log")
        else:
            log.info("the audit's report goes to the auditor: %s", report.verdict)
            self._progress = AuditProgress(progress=1, report=report.model_dump_json())

    async def _audit(self, job: HomeAudit) -> Report:
        def progress(done: float, stage: str) -> None:
            self._progress = AuditProgress(progress=done, stage=stage)

        with contextlib.ExitStack() as held:
            if not self._settings.model:
                # Clients of one state folder share a machine's memory.
                held.enter_context(await wait_for_lock(self._settings.state, ["audit"]))
            scratch = Path(held.enter_context(tempfile.TemporaryDirectory()))
            return await run_in_child(
                replace(job, scratch=scratch).run,
                progress,
                name="the audit's process",
                advice="ask the operator for fewer --audit-images",
                variables={"OMP_NUM_THREADS": "1"},
                # Queries come first.
                nice=10,
            )

    async def _until_abandoned(self) -> None:
        while (left := self._asked_at + _ABANDONED_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(left)
        log.info("dropped the audit, as the auditor no longer asks for it")
        self._order = None
