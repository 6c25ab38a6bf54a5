"""Following files that may be replaced while a service runs."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

from coinfer.errors import CoinferError

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
_REST_SECONDS = 0.4
"""A file that has changed more recently may be half written, as by an editor."""
_RETRY_SECONDS = 5.0
_Value = TypeVar("_Value")
_Stamp = tuple[int, int, int]


class Reloading(Generic[_Value]):
    """What `load` makes of some files. If they become unusable, the last good value stays."""

    def __init__(
        self,
        files: Iterable[Path] | Callable[[], Iterable[Path]],
        load: Callable[[], _Value],
        until_loaded: Callable[[], _Value] | None = None,
    ) -> None:
        """The first load must work, unless `until_loaded` gives a value to start with."""
        self.error = ""
        """Why the files cannot be used as they are now."""
        self._files, self._load = files, load
        self._seen = self._stamps()
        self._read = None if until_loaded else self._seen
        self._value = (until_loaded or load)()
        self._next_look, self._next_retry = -math.inf, math.inf

    def get(self, at_once: bool = False) -> _Value:
        """The same object until the files change. `at_once` is for those replaced in one step."""
        if at_once or time.monotonic() >= self._next_look:
            self._look(at_once)
        return self._value

    def _look(self, at_once: bool) -> None:
        now, before, self._seen = time.monotonic(), self._seen, self._stamps()
        is_first, self._next_look = self._next_look == -math.inf, now + LOOK_SECONDS
        if self._seen == self._read and now < self._next_retry:
            return
        age = time.time() - max((changed for changed, _, _ in self._seen), default=0) / 1e9
        # A file server's clock may be ahead, so two equal looks show a rest too.
        if not (at_once or age > _REST_SECONDS or (self._seen == before and not is_first)):
            return
        self._read = self._seen
        try:
            self._value, self.error, self._next_retry = self._load(), "", math.inf
        except (CoinferError, OSError) as error:
            if str(error) != self.error:
                kept = "; until then, what was read before stays in use" * (self._value is not None)
                log.error("%s%s", error, kept)
            self.error, self._next_retry = str(error), now + _RETRY_SECONDS

    def _stamps(self) -> list[_Stamp]:
        return list(map(_stamp, self._files() if callable(self._files) else self._files))


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return 0, 0, 0
    return status.st_ctime_ns, status.st_ino, status.st_size
