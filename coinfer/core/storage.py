"""Writing to disk so that a kill or a full disk never leaves half of anything."""

import errno
import fcntl
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from coinfer.errors import BadFormat


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold an exclusive lock between processes. The system frees it if the holder is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def try_lock(path: Path, kind: int = fcntl.LOCK_EX) -> IO[str] | None:
    """The lock, held until the file is closed, or None if another holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a")
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


@contextmanager
def _staging(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    # The inner path gets the usual permissions, which a temporary folder itself does not.
    outer = Path(tempfile.mkdtemp(prefix=f".{target.name}.partial-", dir=target.parent))
    try:
        yield outer / target.name
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            # A failed write names no file, so a message could not say which disk is full.
            error.filename = str(target)
        raise
    finally:
        shutil.rmtree(outer, ignore_errors=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file(target: Path, content: bytes, mode: int | None = None) -> None:
    """Create or replace a file in one step, with its permissions set before its first byte.

    A new file gets `mode`, or the usual one. A replaced file keeps its mode and its owners, so
    that nobody gains access, and a service that runs as another user loses none.
    """
    with _staging(target) as staged:
        staged.touch(0o666 if mode is None else mode)
        with staged.open("wb") as file:
            with suppress(FileNotFoundError):
                before = target.stat()
                mode = stat.S_IMODE(before.st_mode)
                with suppress(OSError):  # Only root may give a file away.
                    os.fchown(file.fileno(), -1, before.st_gid)
                    os.fchown(file.fileno(), before.st_uid, -1)
            if mode is not None and mode != stat.S_IMODE(staged.stat().st_mode):
                staged.chmod(mode)
            file.write(content)
        _flush(staged)
        staged.replace(target)
        _flush(target.parent)


@contextmanager
def publish_folder(target: Path, once_written: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Yield an empty folder that becomes `target` by one rename. It never replaces content.

    `once_written` is called when all of it is on the disk, and may still stop the rename.
    """
    with _staging(target) as staged:
        staged.mkdir()
        yield staged
        for path in staged.iterdir():
            _flush(path)
        once_written()
        staged.rename(target)


def partials(target: Path) -> list[Path]:
    """What killed writers left of `target`."""
    prefix = f".{target.name}.partial-"
    found = target.parent.glob(".*.partial-*")
    return [path / target.name for path in found if path.name.startswith(prefix)]


def remove_partials(target: Path) -> None:
    """The caller must be the only writer of `target`."""
    for path in partials(target):
        shutil.rmtree(path.parent, ignore_errors=True)


def digest_bytes(content: bytes | bytearray) -> str:
    return hashlib.sha256(content).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def user_state() -> Path:
    """The folder for what must outlive any one state folder."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home, "coinfer")


def check_version(what: object, found: object, newest: int) -> None:
    """Refuse stored data whose format version this release does not know."""
    if type(found) is not int or found < 1:
        raise BadFormat(f"{what} is damaged: it has no format version; restore or remove it")
    if found > newest:
        raise BadFormat(
            f"{what} has format version {found}, and this release reads up to {newest}; "
            "upgrade coinfer"
        )
