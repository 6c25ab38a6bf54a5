"""Taking audits in, and running them: one at a time here, and one at a time at each site."""

import asyncio
import logging
import shutil
from weakref import WeakValueDictionary

from coinfer.audit.settings import check_references
from coinfer.core.audits import Audit, Report
from coinfer.core.child import run_in_child
from coinfer.errors import CoinferError, InvalidInput, NotFound, Overloaded, Unavailable
from coinfer.transport.aggregators import Aggregators
from coinfer_auditor.consent import consenting, no_consent
from coinfer_auditor.job import AuditJob
from coinfer_auditor.orders import SiteOrder
from coinfer_auditor.settings import AuditorSettings
from coinfer_auditor.staleness import Judge
from coinfer_auditor.store import AuditStore

log = logging.getLogger(__name__)

_MOST_WAITING = 100


class AuditQueue:
    def __init__(
        self, settings: AuditorSettings, aggregators: Aggregators, store: AuditStore
    ) -> None:
        self._settings = settings
        self._aggregators = aggregators
        self._store = store
        self._waiting: asyncio.Queue[Audit] = asyncio.Queue()
        self._turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._scratch = settings.reports_folder / ".references"

    async def start(self, task: str, client: str | None, references: int = 0) -> Audit:
        """Queue an audit, or raise at once if it is sure to fail."""
        check_references(references)
        if references and client is None:
            raise InvalidInput("reference models are trained like one client's; name the client")
        at_home = isinstance(await self._job(task, client, references), SiteOrder)
        unfinished = [audit for audit in self._store.audits.values() if not audit.ended]
        for audit in unfinished:
            if (audit.task, audit.client, audit.references) == (task, client, references):
                return audit
        if len(unfinished) > _MOST_WAITING:
            raise Overloaded(f"{_MOST_WAITING} audits are waiting; try again later")
        audit = Audit.new(client, references, task).model_copy(update={"self_reported": at_home})
        self._store.save(audit)
        self._waiting.put_nowait(audit)
        return audit

    async def work(self) -> None:
        async with asyncio.TaskGroup() as audits:
            while True:
                audits.create_task(self._finish(await self._waiting.get()))

    async def _finish(self, audit: Audit) -> None:
        place = (audit.task, audit.client) if audit.self_reported else None
        turn = self._turns.setdefault(place, asyncio.Lock())
        async with turn:
            try:
                conditions = Judge(self._aggregators.task(audit.task).status).conditions
                audit = audit.model_copy(update={"conditions": conditions})
                report = await self._run(audit)
                self._store.save(audit.done(report))
                log.info("audit of %s: %s", audit.client or "the network", report.verdict)
            except CoinferError as error:
                log.warning("audit of %s failed: %s", audit.client or "the network", error)
                self._store.fail(audit, str(error))

    async def _job(self, task: str, client: str | None, references: int) -> AuditJob | SiteOrder:
        """The owner's folders come first, as the auditor then need not take the site's word."""
        best = self._aggregators.task(task).best()
        status = best.status
        states = {each.name: each.state for each in status.clients}
        models = status.models
        if client is not None and client not in states:
            raise NotFound(f"there is no client {client[:60]!r}; `coinfer clients` lists them")
        if client is not None and client not in models:
            raise Unavailable(f"{client!r} is {states[client]}; audit it once it is ready")
        if not models:
            raise Unavailable("no client is ready; audit the network once one is")
        given = await asyncio.to_thread(consenting, self._settings)
        folders = {n: given[m.model_id] for n, m in sorted(models.items()) if m.model_id in given}
        willing = {each.name for each in status.clients if each.allows_audits}
        if client is not None and client not in folders and client in willing:
            model_id = models[client].model_id
            return SiteOrder(client, model_id, self._aggregators, self._settings)
        if not folders or (client is not None and client not in folders):
            raise no_consent(client)
        return AuditJob(
            client=client,
            references=references,
            folders=folders,
            aggregator=best.link.address,
            task=status,
            scratch=self._scratch,
            settings=self._settings,
        )

    async def _run(self, audit: Audit) -> Report:
        self._store.note(audit := audit.model_copy(update={"state": "running"}))
        # The network may have changed while the audit waited.
        job = await self._job(audit.task, audit.client, audit.references)
        if isinstance(job, SiteOrder) != audit.self_reported:
            raise Unavailable("the owner's consent changed while the audit waited; audit again")

        def progress(done: float, stage: str) -> None:
            self._store.note(audit.model_copy(update={"progress": round(done, 2), "stage": stage}))

        if isinstance(job, SiteOrder):
            return await job.run(audit, progress)
        try:
            return await run_in_child(
                job.run,
                progress,
                name="the audit's process",
                advice="lower --audit-images",
                variables={"OMP_NUM_THREADS": "1"},
                # Clients that serve on this machine come before training.
                nice=5 if audit.references else 0,
            )
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)
