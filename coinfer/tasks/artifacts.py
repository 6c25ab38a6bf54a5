"""The kinds of artifact, who may move each, and how an installed one lies in a state folder."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from pydantic import BaseModel, Field

from coinfer.core.reloading import Reloading
from coinfer.core.storage import check_version, digest_bytes, write_file
from coinfer.core.tasks import Artifact
from coinfer.errors import BadFormat, Forbidden, Unavailable, unknown_name

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
"""Of the note that says when an artifact was installed."""
_Value = TypeVar("_Value")


class Access(NamedTuple):
    """The roles that may fetch and put a kind. A replica has the role `service`."""

    fetch: tuple[str, ...] = ()
    put: tuple[str, ...] = ()


KINDS = {
    "encoder": Access(fetch=("client", "gateway", "auditor", "service")),
    "classes": Access(fetch=("gateway", "auditor", "service")),
    "rule": Access(fetch=("gateway", "service"), put=("gateway", "service")),
    "calibration": Access(fetch=("service",), put=("gateway", "service")),
    "calibration set": Access(fetch=("service",), put=("gateway", "service")),
    "admissions": Access(fetch=("service",), put=("gateway", "service")),
    "verdicts": Access(fetch=("service",), put=("gateway", "service")),
    "snapshot": Access(fetch=("service",), put=("gateway", "service")),
    "promotion": Access(fetch=("service",), put=("gateway", "service")),
    # Each site gives its own to each replica, where it stays in memory until the site leaves.
    "contribution": Access(put=("client", "service")),
}


def require_access(role: str, verb: str, kind: str) -> None:
    """`verb` is `fetch` or `put`."""
    if kind not in KINDS:
        raise unknown_name("kind of artifact", kind, KINDS)
    if role not in getattr(KINDS[kind], verb):
        raise Forbidden(f"the role {role} may not {verb} an artifact of the kind {kind}")


class _Note(BaseModel):
    format_version: int = FORMAT_VERSION
    digest: str
    time: int = Field(ge=0, lt=2**63)


@dataclass(frozen=True)
class Installed(Generic[_Value]):
    artifact: Artifact
    value: _Value | None = None
    damage: str = ""


class ArtifactFile(Generic[_Value]):
    """A file that may be absent, and that another aggregator on the same folder may replace.

    A note beside it says when it was installed or removed, so that replicas can tell whose holds.
    """

    def __init__(
        self, path: Path, kind: str, parse: Callable[[bytes, str], _Value], mode: int | None = None
    ) -> None:
        self.path, self.parse, self._mode = path, parse, mode
        self._note = path.with_name(f"{path.name}.installed")
        self._nothing = Artifact(kind, path.parent.name)
        self._followed = Reloading([path, self._note], self._load)
        self.installed = self._followed.get()

    def reload(self) -> bool:
        """Whether it has changed."""
        before, self.installed = self.installed, self._followed.get(at_once=True)
        return self.installed is not before

    def write(self, content: bytes | None, when: int = 0) -> None:
        """None removes the file, a damaged one too. `when` is the time of a replica's original."""
        what = self._nothing.kind
        if self.installed.damage and content:
            raise BadFormat(f"the installed {what} was not replaced: {self.installed.damage}")
        when = when or max(time.time_ns(), self.installed.artifact.time + 1)
        note = _Note(digest=digest_bytes(content) if content else "", time=when)
        try:
            if content:
                write_file(self.path, content, self._mode)
            else:
                self.path.unlink(missing_ok=True)
            write_file(self._note, note.model_dump_json().encode())
        except OSError as error:
            raise Unavailable(
                f"the aggregator cannot store the {what} ({error.strerror}); check its --state"
            ) from error

    def _load(self) -> Installed[_Value]:
        artifact, value = self._nothing, None
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                content, changed = self.path.read_bytes(), self.path.stat().st_mtime_ns
                value = self.parse(content, str(self.path))
                artifact = replace(artifact, digest=digest_bytes(content), time=max(changed, 1))
        except (BadFormat, OSError) as error:
            log.error("%s", error)
            return Installed(self._nothing, damage=str(error))
        # A file with no note of its own is as old as the disk says.
        with suppress(OSError, ValueError, BadFormat):
            note = _Note.model_validate_json(self._note.read_bytes())
            check_version(self._note, note.format_version, FORMAT_VERSION)
            if note.digest == artifact.digest:
                artifact = replace(artifact, time=note.time)
        return Installed(artifact, value)
