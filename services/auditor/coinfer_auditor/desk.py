"""Taking audits in, and running them one at a time, each in a child process."""

import asyncio
import json
import logging
import os
import shutil
import sys
from datetime import UTC, datetime

from coinfer.audits import MAX_REFERENCES, Audit, Report
from coinfer.errors import CoinferError, InvalidInput, NotFound, Overloaded, Unavailable
from coinfer.transport.statuses import STATE_NAMES
from coinfer_auditor.consent import consenting, no_consent
from coinfer_auditor.order import Order
from coinfer_auditor.settings import AuditorSettings
from coinfer_auditor.store import Store
from coinfer_auditor.watching import Watcher, ready_models

log = logging.getLogger(__name__)

_MOST_WAITING = 100
_LONGEST_LINE = 2**24


class Desk:
    def __init__(self, settings: AuditorSettings, watcher: Watcher, store: Store) -> None:
        self._settings = settings
        self._watcher = watcher
        self._store = store
        self._waiting: asyncio.Queue[Audit] = asyncio.Queue()
        self._scratch = settings.reports_folder / ".references"

    async def start(self, client: str | None, references: int = 0) -> Audit:
        """Queue an audit, or raise at once if it is sure to fail."""
        if references % 2 or references > MAX_REFERENCES:
            raise InvalidInput(f"references must be an even number up to {MAX_REFERENCES}; try 4")
        if references and client is None:
            raise InvalidInput("reference models are trained like one client's; name the client")
        await self._order(client, references)
        for audit in self._store.audits.values():
            if not audit.ended and (audit.client, audit.references) == (client, references):
                return audit
        if self._waiting.qsize() >= _MOST_WAITING:
            raise Overloaded(f"{_MOST_WAITING} audits are waiting; try again later")
        now = datetime.now(UTC)
        # Ids sort by time, and so do the files.
        audit_id = f"{now:%Y%m%d-%H%M%S-%f}"
        audit = Audit(id=audit_id, client=client, references=references, created=now)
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

    async def _order(self, client: str | None, references: int) -> Order:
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
        token = self._settings.service_token
        return Order(
            client=client,
            references=references,
            folders=folders,
            unconsenting=len(models) - len(folders),
            aggregator=address,
            input_size=max(model.input_size for model in models.values()),
            scratch=self._scratch,
            settings=self._settings,
            service_token=token.get_secret_value() if token else None,
        )

    async def _run(self, audit: Audit) -> Report:
        self._store.note(audit := audit.model_copy(update={"state": "running"}))
        # The network may have changed while the audit waited.
        order = await self._order(audit.client, audit.references)
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "coinfer_auditor.child"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=_LONGEST_LINE,
            env={"OMP_NUM_THREADS": "1", **os.environ},
            start_new_session=True,
        )
        assert child.stdin
        assert child.stdout
        try:
            child.stdin.write(order.model_dump_json().encode() + b"\n")
            async for line in child.stdout:
                if not line.endswith(b"\n"):
                    break
                message = json.loads(line)
                if "report" in message:
                    return Report.model_validate(message["report"])
                if "error" in message:
                    raise Unavailable(message["error"])
                self._store.note(audit.model_copy(update=message))
            raise Unavailable(
                f"the audit's process ended with status {await child.wait()}; see the auditor's "
                "log, and if it ran out of memory, lower --audit-images"
            )
        finally:
            # It ends itself as soon as its input closes.
            child.stdin.close()
            await child.wait()
