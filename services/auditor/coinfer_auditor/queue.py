"""Taking audits in, and running them: one at a time here, and one at a time at each site."""

import asyncio
import logging
import shutil
from weakref import WeakValueDictionary

from coinfer.audit.settings import check_references
from coinfer.core.audits import Audit, Report
from coinfer.core.child import run_in_child
from coinfer.errors import CoinferError, InvalidInput, NotFound, Overloaded, Unavailable
from coinfer_auditor.consent import consenting, no_consent
from coinfer_auditor.job import AuditJob
from coinfer_auditor.orders import SiteOrder
from coinfer_auditor.settings import AuditorSettings
from coinfer_auditor.staleness import conditions_of
from coinfer_auditor.store import AuditStore
from coinfer_auditor.watcher import Watcher

log = logging.getLogger(__name__)

_MOST_WAITING = 100


class AuditQueue:
    def __init__(self, settings: AuditorSettings, watcher: Watcher, store: AuditStore) -> None:
        self._settings = settings
        self._watcher = watcher
        self._store = store
        self._waiting: asyncio.Queue[Audit] = asyncio.Queue()
        self._turns: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()
        self._scratch = settings.reports_folder / ".references"

    async def start(self, client: str | None, references: int = 0) -> Audit:
        """Queue an audit, or raise at once if it is sure to fail."""
        check_references(references)
        if references and client is None:
            raise InvalidInput("reference models are trained like one client's; name the client")
        at_home = isinstance(await self._job(client, references), SiteOrder)
        unfinished = [audit for audit in self._store.audits.values() if not audit.ended]
        for audit in unfinished:
            if (audit.client, audit.references) == (client, references):
                return audit
        if len(unfinished) > _MOST_WAITING:
            raise Overloaded(f"{_MOST_WAITING} audits are waiting; try again later")
        audit = Audit.new(client, references).model_copy(update={"self_reported": at_home})
        self._store.save(audit)
        self._waiting.put_nowait(audit)
        return audit

    async def work(self) -> None:
        async with asyncio.TaskGroup() as audits:
            while True:
                audits.create_task(self._finish(await self._waiting.get()))

    async def _finish(self, audit: Audit) -> None:
        place = audit.client if audit.self_reported else None
        turn = self._turns.setdefault(place, asyncio.Lock())
        async with turn:
            try:
                conditions = conditions_of(self._watcher.best()[1])
                audit = audit.model_copy(update={"conditions": conditions})
                report = await self._run(audit)
                self._store.save(audit.done(report))
                log.info("audit of %s: %s", audit.client or "the network", report.verdict)
            except CoinferError as error:
                log.warning("audit of %s failed: %s", audit.client or "the network", error)
                self._store.fail(audit, str(error))

    async def _job(self, client: str | None, references: int) -> AuditJob | SiteOrder:
        """The owner's folders come first, as the auditor then need not take the site's word."""
        address, network = self._watcher.best()
        states = {each.name: each.state for each in network.clients}
        models = network.models
        if client is not None and client not in states:
            raise NotFound(f"there is no client {client[:60]!r}; `coinfer clients` lists them")
        if client is not None and client not in models:
            raise Unavailable(f"{client!r} is {states[client]}; audit it once it is ready")
        if not models:
            raise Unavailable("no client is ready; audit the network once one is")
        given = await asyncio.to_thread(consenting, self._settings)
        folders = {n: given[m.model_id] for n, m in sorted(models.items()) if m.model_id in given}
        willing = {each.name for each in network.clients if each.allows_audits}
        if client is not None and client not in folders and client in willing:
            model_id = models[client].model_id
            return SiteOrder(client, model_id, lambda: self._watcher.best()[0], self._settings)
        if not folders or (client is not None and client not in folders):
            raise no_consent(client)
        return AuditJob(
            client=client,
            references=references,
            folders=folders,
            unconsenting=len(models) - len(folders),
            aggregator=address,
            input_size=network.input_size if network.feature_clients < len(models) else 0,
            encoder=network.encoder.digest if network.encoder and network.feature_clients else "",
            scratch=self._scratch,
            settings=self._settings,
        )

    async def _run(self, audit: Audit) -> Report:
        self._store.note(audit := audit.model_copy(update={"state": "running"}))
        # The network may have changed while the audit waited.
        job = await self._job(audit.client, audit.references)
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
