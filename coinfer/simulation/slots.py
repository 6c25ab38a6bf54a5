"""File locks by which the clients of one state folder share it. A killed holder frees its locks."""

import asyncio
import fcntl
import itertools
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO

import psutil

from coinfer.core.storage import locked

_BYTES_FOR_A_TRAINER = 2 * 10**9
_POLL_SECONDS = 0.2


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_trainers() -> int:
    return max(1, min(cores(), psutil.virtual_memory().total // _BYTES_FOR_A_TRAINER))


def slot_name(slot: int) -> str:
    return f"client-{slot:02d}"


def _try_lock(path: Path, kind: int = fcntl.LOCK_EX) -> IO[str] | None:
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a")
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def claim_slot(state: Path, wanted: int | None) -> tuple[int, IO[str]]:
    """The wanted slot or the lowest free one, held until the returned file is closed.

    Holders share a slot's lock, so two networks that number their own clients can use one folder.
    """
    with locked(state / "locks" / "slots"):
        for slot in itertools.count(wanted or 0):
            kind = fcntl.LOCK_EX if wanted is None else fcntl.LOCK_SH
            if file := _try_lock(state / "locks" / f"slot-{slot}", kind):
                break
        assert file
        fcntl.flock(file, fcntl.LOCK_SH)
        return slot, file


@asynccontextmanager
async def hold_one(state: Path, names: Sequence[str]) -> AsyncIterator[None]:
    """Wait until one of the named locks is free, and hold it."""
    while True:
        for name in names:
            if file := _try_lock(state / "locks" / name):
                with file:
                    yield
                return
        await asyncio.sleep(_POLL_SECONDS)
