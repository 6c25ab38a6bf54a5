"""Running independent pieces of work on every core, with progress on standard error."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from coinfer.errors import Unavailable
from coinfer.learning.settings import KEEP_FREED_MEMORY
from coinfer_lab.meter import Meter

Progress = Callable[[float], None]
"""Takes the share of a task that is done."""


@dataclass(frozen=True)
class Task:
    name: str
    run: Callable[[Progress], object]
    """Goes to another process: a module's function, a method or a `partial` of one."""
    cost: float = 1.0
    """Its weight in the overall progress."""


def run_tasks(tasks: Sequence[Task], workers: int | None = None) -> None:
    """Start the tasks in order, one for each core by default. The first failure ends them all."""
    if not tasks:
        return
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    processes = min(workers or cores, len(tasks))
    with Meter([task.name for task in tasks], [task.cost for task in tasks]) as meter:
        if processes > 1:
            _run_in_pool(tasks, processes, max(1, (workers or cores) // processes), meter)
            return
        _set_threads(workers or cores)
        for index, task in enumerate(tasks):
            meter.update(index, 0)
            task.run(partial(meter.update, index))
            meter.update(index, 1)


def _run_in_pool(tasks: Sequence[Task], processes: int, threads: int, meter: Meter) -> None:
    os.environ.update(KEEP_FREED_MEMORY | os.environ.copy())
    context = multiprocessing.get_context("spawn")
    shares = context.RawArray("d", len(tasks))
    lifeline, held = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(processes, context, _start_worker, (shares, lifeline, threads))
    try:
        pending = {pool.submit(_work, index, task) for index, task in enumerate(tasks)}
        while pending:
            finished, pending = wait(pending, 0.5, FIRST_EXCEPTION)
            for future in finished:
                future.result()
            for index, share in enumerate(shares):
                if share:
                    meter.update(index, share)
    except BrokenProcessPool as error:
        raise Unavailable(
            "a worker was killed, perhaps for lack of memory; run again with fewer --workers"
        ) from error
    finally:
        held.close()
        pool.shutdown(cancel_futures=True)


_shares: Any = None


def _start_worker(shares: Any, lifeline: Connection, threads: int) -> None:
    global _shares
    _shares = shares
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(lifeline,), daemon=True).start()
    _set_threads(threads)


def _end_with(lifeline: Connection) -> None:
    """The pipe closes however the parent ends, so no worker trains on as an orphan."""
    lifeline.poll(None)
    os._exit(0)


def _set_threads(threads: int) -> None:
    import threadpoolctl
    import torch

    torch.set_num_threads(threads)
    threadpoolctl.threadpool_limits(threads, "blas")


def _work(index: int, task: Task) -> None:
    task.run(partial(_shares.__setitem__, index))
    _shares[index] = 1
