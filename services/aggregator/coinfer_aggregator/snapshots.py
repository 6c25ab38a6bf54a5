"""The call `Snapshot`, whose actions are the methods of `Actions`."""

import asyncio
import json
import logging
import traceback
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from coinfer.core.storage import digest_bytes
from coinfer.decisions.calibration import Aims
from coinfer.errors import CoinferError, InvalidInput, NotFound, error_for_status, unknown_name
from coinfer.models.exported import ExportManifest
from coinfer.tasks.sharing import share, standalone
from coinfer.tasks.task import Task
from coinfer.tasks.validation import Validation

log = logging.getLogger(__name__)

_DONE = {
    "create": "created",
    "promote": "promoted",
    "remove": "removed",
    "validate": "began to validate",
    "export": "exported",
}
_READS = ("validation", "report")


class _Options(Aims):
    against: str = ""


@dataclass
class _Run:
    options: _Options
    progress: float = 0.0
    stage: str = ""
    job: asyncio.Task[None] | None = None
    """While it runs."""
    failure: tuple[int, str] | None = None
    """A status and a message. The error itself would keep every site's contribution in memory."""

    def end(self, job: asyncio.Task[None]) -> None:
        self.job = None
        if not job.cancelled() and (error := job.exception()):
            self.failure = 503, "the validation failed; see the aggregator's log"
            if isinstance(error, CoinferError):
                self.failure = error.status, str(error)
            log.error(
                "%s", self.failure[1], exc_info=None if self.failure[1] == str(error) else error
            )
            traceback.clear_frames(error.__traceback__)


class Actions:
    def __init__(self) -> None:
        self._runs: dict[tuple[str, str], _Run] = {}
        """The last validation of each task's snapshot."""

    async def do(self, task: Task, action: str, name: str, options: bytes, who: str) -> bytes:
        if action not in (*_DONE, *_READS):
            raise unknown_name("action", action, [*_DONE, *_READS])
        result = await getattr(self, f"_{action}")(task, name, options)
        if action in _DONE:
            log.info("%s %s the snapshot %r of the task %r", who, _DONE[action], name, task.name)
        return json.dumps(result).encode()

    async def _create(self, task: Task, name: str, options: bytes) -> None:
        await task.snapshots.create(name)

    async def _promote(self, task: Task, name: str, options: bytes) -> None:
        await task.snapshots.promote(name)

    async def _remove(self, task: Task, name: str, options: bytes) -> None:
        await task.snapshots.remove(name)
        if (run := self._runs.pop((task.name, name), None)) and run.job:
            run.job.cancel()

    async def _report(self, task: Task, name: str, options: bytes) -> dict[str, Any]:
        if not (report := task.snapshots[name].snapshot.report):
            raise NotFound(f"{name!r} has no report; run `coinfer snapshot validate`")
        return report

    async def _validate(self, task: Task, name: str, options: bytes) -> None:
        """Begin, unless the same is under way. It goes on whether or not anybody waits."""
        try:
            run = _Run(_Options.model_validate_json(options))
        except ValidationError:
            raise InvalidInput("--error and --miss must lie between 0 and 1") from None
        if (before := self._runs.get((task.name, name))) and before.job:
            if before.options != run.options:
                raise InvalidInput(f"{name!r} is being validated with other options; wait for that")
            return

        def progress(done: float, stage: str) -> None:
            run.progress, run.stage = done, stage

        aims = Aims(error=run.options.error, miss=run.options.miss)
        validation = Validation(task.snapshots, name, aims, run.options.against, progress)
        run.job, self._runs[task.name, name] = asyncio.create_task(validation.run()), run
        run.job.add_done_callback(run.end)

    async def _validation(self, task: Task, name: str, options: bytes) -> dict[str, Any]:
        """How far the last one has come. If it has failed, this raises its error."""
        if not (run := self._runs.get((task.name, name))):
            raise NotFound(f"no validation of {name!r} runs here; run `coinfer snapshot validate`")
        if run.failure:
            raise error_for_status(*run.failure)
        report = None if run.job else await self._report(task, name, options)
        return {"progress": 1 if report else run.progress, "stage": run.stage, "report": report}

    async def _export(self, task: Task, name: str, options: bytes) -> dict[str, Any]:
        snapshot = task.snapshots[name]
        stored, shared = snapshot.snapshot, await share(snapshot, "users")
        head = standalone(shared).model_dump_json()
        await task.snapshots.seal(name, stored.digest)
        assert stored.frozen.encoder
        manifest = ExportManifest(
            task=task.name,
            name=name,
            digest=stored.digest,
            sites=stored.status.members,
            encoder=stored.frozen.encoder.digest,
            head=digest_bytes(head.encode()),
            is_validated=stored.status.is_validated,
        )
        return {"manifest": manifest.model_dump(), "head": head, "report": stored.report}
