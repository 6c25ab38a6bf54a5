"""Running a function in a child process, so that its memory goes back to the system afterwards.

The job, its progress and its outcome are pickled over a socket that only the two processes hold.
Whatever the child's libraries print goes to standard error.
"""

import asyncio
import gc
import os
import pickle
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

from coinfer.core.lifecycle import configure_logging
from coinfer.core.packages import missing_package
from coinfer.errors import CoinferError, InvalidInput, Unavailable

_Detail = ParamSpec("_Detail")
_Result = TypeVar("_Result")
_LENGTH = struct.Struct("<Q")


async def run_in_child(
    job: Callable[[Callable[Concatenate[float, _Detail], None]], _Result],
    progress: Callable[Concatenate[float, _Detail], None],
    *,
    name: str,
    advice: str = "",
    variables: Mapping[str, str] | None = None,
    nice: int = 0,
) -> _Result:
    """Return `job(progress)` from a new process, or raise the `CoinferError` that it raised.

    `job` is a module's function, or a `partial` or a method of something that pickles. Its progress
    is a share and any details, and is passed on only when those or the whole percent change.
    `name` and `advice` word the error for a child that dies. `variables` are defaults for its
    environment. It ends when this call is cancelled, or this process dies.
    """
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            # Not uvloop's way, which runs gRPC's fork handlers: they can abort the new process.
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__,
                pass_fds=[theirs.fileno()],
                env={**(variables or {}), **os.environ},
                # Ctrl-C goes to the parent alone, which ends the child without a traceback.
                start_new_session=True,
            )
        reader, writer = await asyncio.open_connection(sock=ours.dup())
    try:
        writer.write(pickle.dumps((name, nice)) + pickle.dumps(job))
        while True:
            (length,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
            kind, value = pickle.loads(await reader.readexactly(length))
            if kind == "error":
                raise value
            if kind == "result":
                result: _Result = value
                return result
            arguments, keywords = value
            progress(*arguments, **keywords)
    except (asyncio.IncompleteReadError, ConnectionError):
        fix = f", and if it ran out of memory, {advice}" if advice else ""
        status = await asyncio.to_thread(child.wait)
        raise Unavailable(f"{name} ended with status {status}; see the log{fix}") from None
    finally:
        child.kill()
        writer.close()
        await asyncio.to_thread(child.wait)


def _work(channel: socket.socket) -> NoReturn:
    configure_logging()
    # With the usual threshold, importing torch spends a fifth of its time in the collector.
    gc.set_threshold(50_000)
    incoming, sending = channel.makefile("rb"), threading.Lock()
    name, nice = pickle.load(incoming)
    os.nice(nice)
    reported = None

    def exit_with_parent() -> None:
        with suppress(OSError):
            channel.recv(1)
        os._exit(1)

    def send(kind: str, value: object) -> None:
        message = pickle.dumps((kind, value))
        with sending:
            channel.sendall(_LENGTH.pack(len(message)) + message)

    def progress(done: float, *details: Any, **keywords: Any) -> None:
        nonlocal reported
        if reported != (now := (int(done * 100), details, keywords)):
            reported = now
            send("progress", ((done, *details), keywords))

    try:
        job = pickle.load(incoming)
        threading.Thread(target=exit_with_parent, daemon=True).start()
        outcome = "result", job(progress)
    except CoinferError as error:
        outcome = "error", error
    except ModuleNotFoundError as error:
        outcome = "error", missing_package(error)
    except OSError as error:
        fix = "check the free space and the permissions"
        outcome = "error", InvalidInput(f"{name} stopped: {error}; {fix}")
    sys.stdout.flush()
    send(*outcome)
    # Tearing down torch takes most of a second, and another job may be waiting for its turn.
    os._exit(0)


if __name__ == "__main__":
    _work(socket.socket(fileno=int(sys.argv[1])))
