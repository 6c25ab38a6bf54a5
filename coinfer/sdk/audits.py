"""Audits through a gateway."""

import time
from collections.abc import Callable
from urllib.parse import quote

from coinfer.core.audits import Audit, Report
from coinfer.errors import Unavailable
from coinfer.sdk.transport import Transport

_POLL_SECONDS = 0.25

Progress = Callable[[float, str], None]
"""Takes the share that is done, and what the audit is doing."""


def _path(audit_id: str) -> str:
    return f"/v1/audits/{quote(audit_id, safe='')}"


class Audits:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def start(
        self, client: str | None = None, references: int = 0, task: str | None = None
    ) -> Audit:
        """Queue an audit of one client, or of a task's combined answer."""
        wanted = {"client": client, "references": references}
        return Audit.model_validate(
            self._transport.about(task).json("POST", "/v1/audits", json=wanted)
        )

    def get(self, audit_id: str) -> Audit:
        return Audit.model_validate(self._transport.json("GET", _path(audit_id)))

    def list(self, task: str | None = None) -> list[Audit]:
        """Newest first, without their reports."""
        reply = self._transport.about(task).json("GET", "/v1/audits")
        return [*map(Audit.model_validate, reply["audits"])]

    def wait(self, audit_id: str, progress: Progress = lambda done, stage: None) -> Report:
        """An audit's report, once it is done. Raises `Unavailable` with the cause if it fails."""
        while not (audit := self.get(audit_id)).ended:
            progress(audit.progress, audit.stage or audit.state)
            time.sleep(_POLL_SECONDS)
        if audit.report is None:
            raise Unavailable(f"the audit failed: {audit.error}")
        return audit.report

    def page(self, audit_id: str) -> str:
        """A finished audit's report as self-contained HTML."""
        return self._transport.request("GET", f"{_path(audit_id)}/report.html").text
