"""Audits on disk, one JSON file each, so that they outlive the auditor."""

import contextlib
import json
import logging
from pathlib import Path

from coinfer.core.audits import FORMAT_VERSION, Audit
from coinfer.core.storage import check_version, write_file
from coinfer.errors import BadFormat, CoinferError, InvalidInput, NotFound, Unavailable

log = logging.getLogger(__name__)

_INTERRUPTED = "the auditor stopped during this audit; start it again"


def _read(path: Path) -> Audit:
    try:
        content = json.loads(path.read_bytes())
        version = content.get("format_version") if isinstance(content, dict) else None
        check_version(f"the audit {path}", version, FORMAT_VERSION)
        audit = Audit.model_validate(content)
        # Format 1 names the models in the report alone.
        return audit.model_copy(update={"models": audit.report.models}) if audit.report else audit
    except (OSError, ValueError, RecursionError) as error:
        raise BadFormat(f"the audit {path} is damaged; restore or remove it") from error


class AuditStore:
    """Keeps the newest `keep` audits, and beyond those each client's newest report."""

    def __init__(self, folder: Path, keep: int) -> None:
        self._folder = folder
        self._keep = keep
        self.audits: dict[str, Audit] = {}
        """Oldest first, without their reports."""
        self.latest: dict[tuple[str, str | None], Audit] = {}
        """The newest finished audit of each task and client, with its report."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(f"cannot write to {folder}; give another --reports") from error
        for path in sorted(folder.glob("*.json")):
            try:
                audit = _read(path)
            except CoinferError as error:
                log.warning("%s", error)
                continue
            self.note(audit if audit.ended else audit.failed(_INTERRUPTED))

    def note(self, audit: Audit) -> None:
        """Remember an audit's state without writing it, which is enough for its progress."""
        self.audits[audit.id] = audit.model_copy(update={"report": None})
        if audit.report:
            self.latest[audit.task, audit.client] = audit

    def save(self, audit: Audit) -> None:
        try:
            write_file(self._path(audit.id), audit.model_dump_json().encode())
        except OSError as error:
            raise Unavailable(
                f"the auditor cannot write its reports ({error.strerror}); check its disk"
            ) from error
        self.note(audit)
        newest = {each.id for each in self.latest.values()}
        for old in list(self.audits.values())[: -self._keep]:
            if old.ended and old.id not in newest:
                self._path(old.id).unlink(missing_ok=True)
                del self.audits[old.id]

    def fail(self, audit: Audit, error: str) -> None:
        """A failure is shown even if the disk, which may be its cause, cannot keep it."""
        self.note(failed := audit.failed(error))
        with contextlib.suppress(Unavailable):
            self.save(failed)

    def get(self, audit_id: str) -> Audit:
        if audit_id not in self.audits:
            raise NotFound(f"there is no audit {audit_id[:60]!r}; GET /v1/audits lists them")
        audit = self.audits[audit_id]
        return _read(self._path(audit_id)) if audit.state == "done" else audit

    def _path(self, audit_id: str) -> Path:
        return self._folder / f"{audit_id}.json"
