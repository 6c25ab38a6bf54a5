"""The file of `--classes`, which is read again when it changes."""

import logging
from pathlib import Path

from coinfer.core.class_list import read_class_list
from coinfer.errors import InvalidInput
from coinfer.federation.membership import Membership

log = logging.getLogger(__name__)


class ClassFile:
    def __init__(self, path: Path, membership: Membership) -> None:
        """A file that cannot be used stops the start. Later, the list before it stays."""
        self._path, self._membership = path, membership
        self._read = self._seen = self._stamp()
        self._load()

    def reload(self) -> None:
        """Only once it has rested since the last call, as an editor may be writing it."""
        seen, self._seen = self._seen, self._stamp()
        if self._read != seen == self._seen:
            self._read = seen
            try:
                self._load()
            except InvalidInput as error:
                log.error("%s; the list before it stays in use", error)

    def _load(self) -> None:
        classes = read_class_list(self._path)
        log.info("the class list %r has %d classes", str(self._path), len(classes.aliases))
        self._membership.fix_classes(classes)

    def _stamp(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_ctime_ns, status.st_size
