"""The launcher's child processes: starting them, keeping their logs, and ending them."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from coinfer.core.lifecycle import SUPERVISED
from coinfer.core.settings import Settings
from coinfer_cli.options import to_command_line

_STOP_SECONDS = 20.0
_LONGEST_LINE = 2**20


@dataclass
class Child:
    name: str
    process: asyncio.subprocess.Process
    log: Path
    ended: asyncio.Task[str]
    """Its last line, once it has exited."""

    def failure(self) -> str:
        last = self.ended.result()
        if last.startswith("error: "):
            return last.removeprefix("error: ")
        return f"{self.name} ended with status {self.process.returncode}; see {self.log}"


class Children:
    def __init__(self, logs: Path, said_once: Collection[str] = ()) -> None:
        """Warnings in `said_once` are the launcher's to give, and are not passed on."""
        logs.mkdir(parents=True, exist_ok=True)
        self.all: list[Child] = []
        self._logs = logs
        self._said_once = said_once
        self._quiet = False

    async def start(self, name: str, command: str, *settings: Settings) -> Child:
        flags, secrets = to_command_line(*settings)
        # The launcher's own variables, such as COINFER_PORT, would mean something else to a child.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("COINFER_")}
        log = self._logs / f"{name}.log"
        file = log.open("wb", buffering=0)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "coinfer_cli", command, *flags),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env={"OPENBLAS_NUM_THREADS": "1", **inherited, **secrets, SUPERVISED: "1"},
            limit=_LONGEST_LINE,
            # Ctrl-C reaches the launcher alone, which ends the others in order.
            start_new_session=True,
        )
        child = Child(name, process, log, asyncio.create_task(self._relay(name, process, file)))
        self.all.append(child)
        return child

    async def _relay(self, name: str, process: asyncio.subprocess.Process, file: BinaryIO) -> str:
        assert process.stdout
        line = ""
        with file:
            async for raw in process.stdout:
                with contextlib.suppress(OSError):
                    file.write(raw)
                line = raw.decode(errors="replace").rstrip()
                level, _, message = line.split(" ", 2)[-1].partition(" ")
                wanted = not self._quiet and message not in self._said_once
                if level in ("WARNING", "ERROR") and wanted:
                    print(f"{name}: {message}", file=sys.stderr, flush=True)
        await process.wait()
        return line

    async def stop(self, first: str) -> None:
        """End the child named `first`, so that its requests finish, and then all others."""
        self._quiet = True
        for group in ([child for child in self.all if child.name == first], self.all):
            for send in ("terminate", "kill"):
                running = [child for child in group if not child.ended.done()]
                for child in running:
                    with contextlib.suppress(ProcessLookupError):
                        getattr(child.process, send)()
                if running:
                    await asyncio.wait([child.ended for child in running], timeout=_STOP_SECONDS)
