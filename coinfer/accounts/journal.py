"""A file of JSON lines that only grows, and that may be rotated at any time."""

import contextlib
import logging
import os
from datetime import UTC, datetime
from pathlib import Path

from coinfer.errors import InvalidInput

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Journal:
    """A line is with the operating system, whole, when `append` returns."""

    def __init__(self, path: Path, flag: str) -> None:
        self.unwritten = 0
        """Lines that were lost since the last one that was written."""
        self._path = str(path.absolute())
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._open()
        except OSError as error:
            raise InvalidInput(
                f"cannot write to {path} ({error.strerror}); give {flag} a file that may be written"
            ) from error

    def append(self, line: bytes) -> bool:
        """Whether it was written. `line` ends in a line feed."""
        try:
            self._follow_rotation()
            self._write(line)
        except OSError as error:
            if not self.unwritten:
                log.error("cannot write to %s (%s); make room", self._path, error.strerror)
            self.unwritten += 1
            return False
        if self.unwritten:
            log.warning("%s is written again, and lacks %d lines", self._path, self.unwritten)
            self.unwritten = 0
        return True

    def _open(self) -> None:
        self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)
        self._status = os.fstat(self._file)

    def _follow_rotation(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self._path), self._status):  # noqa: PTH116
                return
        rotated = self._file
        self._open()
        os.close(rotated)

    def _write(self, line: bytes) -> None:
        written = 0
        try:
            while written < len(line):
                written += os.write(self._file, line[written:])
        except OSError:
            if written:
                # Half a line would spoil the next one too.
                os.ftruncate(self._file, os.fstat(self._file).st_size - written)
            raise
