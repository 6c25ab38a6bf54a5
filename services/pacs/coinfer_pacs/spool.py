"""The images that have been acknowledged, and the studies' records, on disk.

Files are all that survives a restart. Every study that has one is then looked at again, and its
record says whether anything is left to do.
"""

import os
import re
import shutil
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from coinfer.core.documents import parse_document
from coinfer.core.storage import try_lock, write_file
from coinfer.errors import InvalidInput, Overloaded
from coinfer_pacs.instances import Instance
from coinfer_pacs.records import FORMAT_VERSION, Record

RECORD_SECONDS = 90 * 86400
_RESERVE_BYTES = 20_000_000
"""Left free on the disk, so that the reports which make room can still be written."""
_NAME = re.compile(r"(\w{32})-(\w{32})\.dcm")


@dataclass(eq=False)
class Study:
    key: str
    sizes: dict[str, int] = field(default_factory=dict)
    """By each image's key. An empty file stands for one that was refused."""
    arrived: float = 0
    """The time of its newest image."""
    touched: float = 0
    """The time of its newest image or record."""
    arrivals: int = 0
    due: float | None = None
    """When to look at it next, by the monotonic clock. None once nothing is left to do."""
    waits_since: float = 0
    """The time at which it was first due."""


class Spool:
    """Threads may share one."""

    def __init__(self, folder: Path, limit: int, quiet: float, keep: float) -> None:
        self.limit, self._quiet, self._keep = limit, quiet, keep
        self._images, self._records = folder / "images", folder / "records"
        for each in (folder, self._images, self._records):
            each.mkdir(0o700, parents=True, exist_ok=True)
            each.chmod(0o700)
        self._claim = try_lock(folder / "lock")
        if not self._claim:
            raise InvalidInput(f"another `coinfer pacs` uses {folder}; give each its own --state")
        for partial in folder.glob("*/.*.partial-*"):
            shutil.rmtree(partial)
        self._lock = threading.Lock()
        self._studies: dict[str, Study] = {}
        self._unwritten_marks: set[Path] = set()
        self.used = 0
        for file in self._images.iterdir():
            if named := _NAME.fullmatch(file.name):
                stat = file.stat()
                self._note(named[1], named[2], stat.st_size, stat.st_mtime)
        for study in self._studies.values():
            with suppress(FileNotFoundError):
                study.touched = max(study.touched, self._record_path(study).stat().st_mtime)

    def _note(self, study_key: str, key: str, size: int, when: float) -> None:
        study = self._studies.setdefault(study_key, Study(study_key))
        self.used += size - study.sizes.get(key, 0)
        study.sizes[key] = size
        study.arrived, study.touched = max(study.arrived, when), max(study.touched, when)
        study.arrivals += 1
        study.due, study.waits_since = time.monotonic() + self._quiet, time.time() + self._quiet

    def path(self, study_key: str, key: str) -> Path:
        return self._images / f"{study_key}-{key}.dcm"

    def add(self, instance: Instance, content: bytes) -> None:
        """Return only once it is on the disk. Images that are already reported make way for it."""
        study_key, key = instance.study_key, instance.key
        with self._lock:
            own = self._studies.get(study_key, Study(study_key))
            growth = len(content) - own.sizes.get(key, 0)
            while (
                self.used + growth > self.limit
                or shutil.disk_usage(self._images).free < len(content) + _RESERVE_BYTES
            ):
                others = (study for study in self._studies.values() if study is not own)
                done = [s for s in others if s.due is None and any(s.sizes.values())]
                if not done or len(content) > self.limit:
                    raise Overloaded("the spool is full; check its disk and --max-spool-mb")
                self._erase(min(done, key=lambda study: study.touched))
            write_file(self.path(study_key, key), content, 0o600)
            self._note(study_key, key, len(content), time.time())

    def mark_refused(self, instance: Instance) -> None:
        """So that the study's report does not pass for a whole one."""
        study_key, key = instance.study_key, instance.key
        with self._lock:
            if key not in self._studies.get(study_key, Study(study_key)).sizes:
                self._note(study_key, key, 0, time.time())
                self._unwritten_marks.add(self.path(study_key, key))
        self.write_marks()

    def write_marks(self) -> None:
        """An empty file needs no room. A disk that refuses even that gets it at a later call."""
        with self._lock, suppress(OSError):
            for mark in list(self._unwritten_marks):
                # Not truncated, as the image itself may have come meanwhile.
                descriptor = os.open(mark, os.O_WRONLY | os.O_CREAT, 0o600)
                with suppress(OSError):
                    os.fsync(descriptor)
                os.close(descriptor)
                self._unwritten_marks.remove(mark)

    def studies(self) -> list[Study]:
        with self._lock:
            return list(self._studies.values())

    def contents(self, study: Study) -> tuple[dict[str, int], int]:
        """Its images' sizes, and its count of arrivals at that moment."""
        with self._lock:
            return dict(study.sizes), study.arrivals

    def schedule(self, study: Study, arrivals: int, seconds: float | None) -> None:
        """Look at it again after `seconds`, or never, unless more has arrived meanwhile."""
        with self._lock:
            if study.arrivals == arrivals:
                study.due = None if seconds is None else time.monotonic() + seconds

    def _record_path(self, study: Study) -> Path:
        return self._records / f"{study.key}.json"

    def record(self, study: Study) -> Record:
        path = self._record_path(study)
        if not path.exists():
            return Record()
        fix = "remove it, and its study is reported anew"
        return parse_document(Record, path.read_bytes(), str(path), FORMAT_VERSION, fix)

    def save(self, study: Study, record: Record) -> None:
        write_file(self._record_path(study), record.model_dump_json().encode(), 0o600)
        study.touched = time.time()

    def erase_old_images(self) -> None:
        with self._lock:
            for study in list(self._studies.values()):
                if study.due is None and time.time() >= study.touched + self._keep:
                    self._erase(study)

    def erase_old_records(self) -> None:
        for file in self._records.glob("*.json"):
            is_old = time.time() > file.stat().st_mtime + RECORD_SECONDS
            if is_old and file.stem not in self._studies:
                file.unlink()

    def _erase(self, study: Study) -> None:
        for key in list(study.sizes):
            (file := self.path(study.key, key)).unlink(missing_ok=True)
            self._unwritten_marks.discard(file)
            self.used -= study.sizes.pop(key)
        del self._studies[study.key]
