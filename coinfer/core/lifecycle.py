"""How a service logs, runs and stops."""

import asyncio
import ctypes
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

SUPERVISED = "COINFER_SUPERVISED"
"""Set by a launcher that holds a service's standard input open for as long as it lives."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 4 * 2**20
_TRIM_SECONDS = 5


def configure_logging() -> None:
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", level="WARNING"
    )
    for part in ("", "_client", "_aggregator", "_auditor", "_pacs", "_gateway", "_lab", "_cli"):
        logging.getLogger(f"coinfer{part}").setLevel(logging.INFO)


def run_service(serve: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    """Run `serve(stop)`. SIGTERM, Ctrl-C or the death of a launcher sets `stop`."""
    import uvloop

    async def main() -> None:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)

        def orphaned() -> None:
            loop.remove_reader(sys.stdin)
            stop.set()

        if os.environ.pop(SUPERVISED, None):
            loop.add_reader(sys.stdin, orphaned)
        async with alongside(stop, _return_free_memory()):
            await serve(stop)

    # What has been imported lives for ever, so the collector need not walk it again.
    gc.freeze()
    uvloop.run(main())


async def _return_free_memory() -> None:
    """glibc would keep, in each thread, the room that a contribution or an encoder once took."""
    library = ctypes.CDLL(None)
    if hasattr(library, "malloc_trim"):
        library.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        library.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)
        while True:
            await asyncio.sleep(_TRIM_SECONDS)
            library.malloc_trim(0)


@asynccontextmanager
async def alongside(stop: asyncio.Event, *jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run jobs during the block. One that fails sets `stop`, and its error is raised at the end."""

    def finished(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            stop.set()

    tasks = [asyncio.create_task(job) for job in jobs]
    for task in tasks:
        task.add_done_callback(finished)
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


async def race(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run jobs until the first ends, and raise its error if it has one."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    for error in [task.exception() for task in tasks if task in done and not task.cancelled()]:
        if error:
            raise error


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allow_files(wanted: int) -> int:
    """Raise the limit on open files, often 1,024, as far as `wanted`. Returns the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft == resource.RLIM_INFINITY:
        return wanted
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
