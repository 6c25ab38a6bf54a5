"""What an aggregator or a client writes down about the queries that it is asked."""

import asyncio
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from coinfer.accounts.journal import FORMAT_VERSION, Journal, timestamp
from coinfer.core.origins import Origin
from coinfer.core.settings import Settings
from coinfer.core.task_names import DEFAULT_TASK
from coinfer.errors import CoinferError

log = logging.getLogger(__name__)

_GATHER_SECONDS, _RECORD_SECONDS = 1.0, 0.25
"""A line for each query would cost as much as a small model's answer."""


class QueryLogSettings(Settings):
    log_queries: bool = True
    """Name each query's user and request id in the log."""


class SiteRecordSettings(QueryLogSettings):
    record: Path | None = None
    """Keep a record of who asked how much in this file, for `coinfer usage`."""


class QueryLog:
    """A lone query is written at once. Under load, a line holds one user's queries of a moment."""

    def __init__(self, settings: QueryLogSettings, client: str = "") -> None:
        record = settings.record if isinstance(settings, SiteRecordSettings) else None
        self._journal = Journal(record, "--record") if record else None
        self._logs = settings.log_queries
        self._client = client
        self._images: dict[tuple[str, str, int, str], int] = {}
        self._ids: dict[tuple[str, str, int, str], list[str]] = {}
        self._gathering = False

    def note(
        self, task: str, origins: Iterable[Origin], status: int = 200, model_id: str = ""
    ) -> None:
        if not (self._logs or self._journal):
            return
        for origin in origins:
            key = task, origin.user, status, model_id
            self._images[key] = self._images.get(key, 0) + origin.images
            self._ids.setdefault(key, []).extend(origin.request_ids)
        if not self._gathering:
            self._tick()

    @contextmanager
    def failures(self, task: str, origins: Iterable[Origin]) -> Iterator[None]:
        """Note the queries if the block fails or is cancelled."""
        try:
            yield
        except BaseException as error:
            self.note_failure(task, origins, error)
            raise

    def note_failure(self, task: str, origins: Iterable[Origin], error: BaseException) -> None:
        unexpected = 499 if isinstance(error, asyncio.CancelledError) else 500
        self.note(task, origins, error.status if isinstance(error, CoinferError) else unexpected)

    def flush(self) -> None:
        for key, images in self._images.items():
            self._write(*key, images, list(dict.fromkeys(self._ids[key])))
        self._images, self._ids = {}, {}

    def _tick(self) -> None:
        self._gathering = bool(self._images)
        if self._gathering:
            # Not at once, so that the answer leaves first.
            loop = asyncio.get_running_loop()
            loop.call_later(0.002, self.flush)
            loop.call_later(_RECORD_SECONDS if self._journal else _GATHER_SECONDS, self._tick)

    def _write(
        self, task: str, user: str, status: int, model_id: str, images: int, ids: list[str]
    ) -> None:
        if self._logs:
            outcome = "answered" if status == 200 else f"not answered ({status})"
            asked = "asked" if task == DEFAULT_TASK else f"asked {task!r}"
            log.info("%r %s about %d image(s), %s: %r", user, asked, images, outcome, " ".join(ids))
        if self._journal:
            line = {
                "format_version": FORMAT_VERSION,
                "time": timestamp(),
                "task": task,
                "client": self._client,
                "model_id": model_id,
                "user": user,
                "status": status,
                "images": images,
                "request_ids": ids,
            }
            self._journal.append(json.dumps(line).encode() + b"\n")
