"""Following files that an operator replaces while a service runs."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from coinfer.errors import CoinferError

log = logging.getLogger(__name__)

LOOK_SECONDS = 1.0
_Value = TypeVar("_Value")


class Reloading(Generic[_Value]):
    """What `load` makes of some files. It must work at first; later, the last good one stays."""

    def __init__(self, files: Sequence[Path], load: Callable[[], _Value]) -> None:
        self.is_stale = False
        """The files cannot be used as they are now."""
        self._files = files
        self._load = load
        self._contents = self._read()
        self._value = load()
        self._next_look = time.monotonic() + LOOK_SECONDS

    def get(self) -> _Value:
        """The same object until the files change."""
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + LOOK_SECONDS
            self._look()
        return self._value

    def _look(self) -> None:
        contents = self._read()
        changed, self._contents = contents != self._contents, contents
        if not (changed or self.is_stale):
            return
        try:
            self._value, self.is_stale = self._load(), False
            log.info("read %s again", self._files[0])
        except CoinferError as error:
            if changed:
                log.error("keeping what was read before: %s", error)
            self.is_stale = True

    def _read(self) -> list[bytes] | None:
        try:
            return [file.read_bytes() for file in self._files]
        except OSError:
            return None
