"""Counts of who asked how much, from a site's record or a gateway's access log."""

import gzip
import json
import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from coinfer.accounts.journal import FORMAT_VERSION
from coinfer.core.storage import check_version
from coinfer.core.task_names import DEFAULT_TASK
from coinfer.errors import BadFormat, unknown_name

log = logging.getLogger(__name__)

GROUPS = ("user", "task", "client", "day", "month")
COUNTS = ("requests", "answered", "unanswered")


@dataclass(frozen=True, slots=True)
class _Entry:
    day: date
    user: str
    task: str
    clients: list[str]
    images: int
    is_answered: bool
    request_ids: frozenset[str]


@dataclass(slots=True)
class _Total:
    request_ids: set[str] = field(default_factory=set)
    """A large request reaches a client in parts, which may be on several lines."""
    answered: int = 0
    unanswered: int = 0


def count_usage(
    files: Iterable[Path], by: Sequence[str], since: date = date.min, until: date = date.max
) -> list[dict[str, str | int]]:
    """One row for each combination of `by`, with the COUNTS. Two of those count images."""
    for name in by:
        if name not in GROUPS:
            raise unknown_name("group", name, GROUPS)
    totals: dict[tuple[str, ...], _Total] = {}
    for entry in (e for file in files for e in _entries(file) if since <= e.day <= until):
        day = entry.day.isoformat()
        for client in entry.clients if "client" in by else [""]:
            values = {"user": entry.user, "task": entry.task, "client": client, "day": day}
            values["month"] = day[:7]
            total = totals.setdefault(tuple(values[name] for name in by), _Total())
            total.request_ids |= entry.request_ids
            total.answered += entry.images * entry.is_answered
            total.unanswered += entry.images * (not entry.is_answered)
    return [
        dict(zip((*by, *COUNTS), (*key, len(t.request_ids), t.answered, t.unanswered), strict=True))
        for key, t in sorted(totals.items())
    ]


def _entries(file: Path) -> Iterator[_Entry]:
    readable = damaged = 0
    for line in filter(bytes.strip, _lines(file)):
        try:
            content = json.loads(line)
            check_version(file, content["format_version"], FORMAT_VERSION)
            entry = _entry(content)
        except (ValueError, KeyError, TypeError, RecursionError):
            damaged += 1
            continue
        readable += 1
        if entry.images:
            yield entry
    if damaged and not readable:
        raise BadFormat(f"{file} is no record; give a file from --record or --access-log")
    if damaged:
        log.warning("%s has %d damaged line(s), which are not counted", file, damaged)


def _lines(file: Path) -> Iterator[bytes]:
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as lines:
            yield from lines
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadFormat(f"{file} is cut short or damaged; restore it, or leave it out") from error


def _entry(line: dict[str, Any]) -> _Entry:
    if "request_ids" in line:
        clients, images, ids = [line["client"]], line["images"], line["request_ids"]
    else:
        clients = [client["name"] for client in line.get("clients", ())]
        images, ids = len(line.get("images", ())), [line["request_id"]]
    day, names = date.fromisoformat(line["time"][:10]), list(map(str, clients))
    user, task = str(line["user"]), str(line.get("task", DEFAULT_TASK) or "(none)")
    return _Entry(day, user, task, names, int(images), line["status"] == 200, frozenset(ids))
