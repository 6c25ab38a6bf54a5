"""Taking audits in, and running them one at a time, each in a child process."""

import asyncio
import logging
import shutil

from coinfer.audits import Audit, Report
from coinfer.core.child import run_in_child
from coinfer.errors import CoinferError, InvalidInput, NotFound, Overloaded, Unavailable
from coinfer.privacy.settings import check_references
from coinfer.transport.statuses import STATE_NAMES
from coinfer_auditor.consent import consenting, no_consent
from coinfer_auditor.job import AuditJob
from coinfer_auditor.settings import AuditorSettings
from coinfer_auditor.store import AuditStore
from coinfer_auditor.watcher import Watcher, ready_models

log = logging.getLogger(__name__)

_MOST_WAITING = 100


class AuditQueue:
    def __init__(self, settings: AuditorSettings, watcher: Watcher, store: AuditStore) -> None:
        self._settings = settings
        self._watcher = watcher
        self._store = store
        self._waiting: asyncio.Queue[Audit] = asyncio.Queue()
        self._scratch = settings.reports_folder / ".references"

    async def start(self, client: str | None, references: int = 0) -> Audit:
        """Queue an audit, or raise at once if it is sure to fail."""
        check_references(references)
        if references and client is None:
            raise InvalidInput("reference models are trained like one client's; name the client")
        await self._job(client, references)
        for audit in self._store.audits.values():
            if not audit.ended and (audit.client, audit.references) == (client, references):
                return audit
        if self._waiting.qsize() >= _MOST_WAITING:
            raise Overloaded(f"{_MOST_WAITING} audits are waiting; try again later")
        audit = Audit.new(client, references)
        self._store.save(audit)
        self._waiting.put_nowait(audit)
        return audit

    async def work(self) -> None:
        while True:
            audit = await self._waiting.get()
            try:
                report = await self._run(audit)
                self._store.save(audit.done(report))
                log.info("audit of %s: %s", audit.client or "the network", report.verdict)
            except CoinferError as error:
                log.warning("audit of %s failed: %s", audit.client or "the network", error)
                self._store.fail(audit, str(error))
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)

    async def _job(self, client: str | None, references: int) -> AuditJob:
        address, network = self._watcher.best()
        states = {each.name: STATE_NAMES[each.state] for each in network.clients}
        models = ready_models(network)
        if client is not None and client not in states:
            raise NotFound(f"there is no client {client[:60]!r}; `coinfer clients` lists them")
        if client is not None and client not in models:
            raise Unavailable(f"{client!r} is {states[client]}; audit it once it is ready")
        if not models:
            raise Unavailable("no client is ready; audit the network once one is")
        given = await asyncio.to_thread(consenting, self._settings)
        folders = {n: given[m.model_id] for n, m in sorted(models.items()) if m.model_id in given}
        if not folders or (client is not None and client not in folders):
            raise no_consent(client)
        return AuditJob(
            client=client,
            references=references,
            folders=folders,
            unconsenting=len(models) - len(folders),
            aggregator=address,
            input_size=max(model.input_size for model in models.values()),
            scratch=self._scratch,
            settings=self._settings,
        )

    async def _run(self, audit: Audit) -> Report:
        self._store.note(audit := audit.model_copy(update={"state": "running"}))
        # The network may have changed while the audit waited.
        job = await self._job(audit.client, audit.references)

        def progress(done: float, stage: str) -> None:
            self._store.note(audit.model_copy(update={"progress": round(done, 2), "stage": stage}))

        return await run_in_child(
            job.run,
            progress,
            name="the audit's process",
            advice="lower --audit-images",
            variables={"OMP_NUM_THREADS": "1"},
            # Clients that serve on this machine come before training.
            nice=5 if audit.references else 0,
        )
