"""Starting and ending the servers that a benchmark measures."""

import contextlib
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import httpx
import psutil

from coinfer.core.lifecycle import SUPERVISED
from coinfer.errors import InvalidInput, Unavailable
from coinfer.transport.addresses import free_port
from coinfer_lab.bench.slow_link import SlowLink

_START_SECONDS = 600
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", SUPERVISED: "1"}
_SOURCES = (".", "cli", "gateway", "services/aggregator", "services/auditor", "services/client")


def search_path(checkout: Path) -> str:
    """The PYTHONPATH under which `python -P -m coinfer_cli` runs another version's services."""
    return os.pathsep.join(str(checkout.resolve() / source) for source in _SOURCES)


def versions(released: Path | None) -> dict[str, Path | None]:
    """The checkouts to compare, by name. None is the one that is running."""
    if released and not (released / "cli/coinfer_cli").is_dir():
        raise InvalidInput(
            f"{released} is no checkout of coinfer; make one with `git worktree add`"
        )
    return {"coinfer": None, "released": released} if released else {"coinfer": None}


class Server:
    """Processes that together answer `POST /v1/predict` on `port`, until the block ends."""

    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._folder = folder
        self._started: list[subprocess.Popen[bytes]] = []
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        for child in self._started:
            child.communicate()
        self._held.close()

    def start(
        self, module: str, *arguments: object, variables: Mapping[str, str] | None = None
    ) -> psutil.Process:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("COINFER_")}
        with (self._folder / f"{self.port}.log").open("ab") as log:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env=inherited | _ENVIRONMENT | dict(variables or {}),
            )
        self._started.append(child)
        return psutil.Process(child.pid)

    def processes(self) -> list[psutil.Process]:
        roots = [psutil.Process(child.pid) for child in self._started if child.poll() is None]
        return [*roots, *(below for root in roots for below in root.children(recursive=True))]

    def megabytes(self) -> float:
        """Proportional set size, in which memory that processes share counts once."""
        total = 0
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total / 1e6

    def wait_for(self, condition: Callable[[], bool], pause: float = 0.3) -> None:
        give_up = time.monotonic() + _START_SECONDS
        while time.monotonic() < give_up and all(child.poll() is None for child in self._started):
            with contextlib.suppress(httpx.TransportError):
                if condition():
                    return
            time.sleep(pause)
        last = (self._folder / f"{self.port}.log").read_text(errors="replace")[-500:]
        raise Unavailable(f"a benchmarked server did not start; its log ends: {last}")

    def get(self, path: str) -> Any:
        return httpx.get(f"{self.url}{path}", timeout=60, trust_env=False).json()

    def predict(self, image: bytes) -> httpx.Response:
        return httpx.post(f"{self.url}/v1/predict", content=image, timeout=60, trust_env=False)

    def wait_for_answers(self, image: bytes, clients: int) -> None:
        def answered() -> bool:
            reply = self.predict(image)
            return reply.is_success and reply.json()["answered"] == clients

        self.wait_for(answered)


class Coinfer(Server):
    """The product as it ships, with every check and metric on: this version, or a checkout's."""

    def __init__(
        self, folder: Path, *aggregator_flags: object, checkout: Path | None = None
    ) -> None:
        super().__init__(folder)
        self._aggregator_port = port = free_port()
        self.address = f"127.0.0.1:{port}"
        """The aggregator's."""
        self.clients = 0
        self._variables = {"PYTHONPATH": search_path(checkout)} if checkout else {}
        self.aggregator = self._service("aggregator", "--port", port, *aggregator_flags)
        self._service("gateway", "--port", self.port, "--aggregator", self.address)

    def _service(self, *arguments: object) -> psutil.Process:
        return self.start("coinfer_cli", *arguments, variables=self._variables)

    def add(self, models: Sequence[Path], *flags: object) -> None:
        for model in models:
            identity = ["--model", model, "--name", f"client-{self.clients:03d}"]
            self._service("client", *identity, "--aggregator", self.address, *flags)
            self.clients += 1

    def kill_last(self) -> None:
        (client := self._started.pop()).kill()
        client.communicate()
        self.clients -= 1

    def add_distant(self, model: Path, delay: float = 0, megabits: float = math.inf) -> SlowLink:
        """A client with a link of its own."""
        link = SlowLink(self._aggregator_port, delay, megabits)
        self._held.enter_context(contextlib.closing(link))
        self.add([model], "--aggregator", link.address)
        return link

    def add_simulated(self, clients: int, classes: int, all_classes: int) -> psutil.Process:
        self.clients += clients
        module = "coinfer_lab.bench.simulated_clients"
        return self.start(module, self.address, clients, classes, all_classes)

    def lower_clients_priority(self) -> None:
        """By about as much as Compose's `cpu_shares` favour the gateway and the aggregator."""
        for child in self._started[2:]:
            for thread in psutil.Process(child.pid).threads():
                with contextlib.suppress(ProcessLookupError):
                    os.setpriority(os.PRIO_PROCESS, thread.id, os.nice(0) + 10)

    def wait_for_clients(self) -> None:
        self.wait_for(lambda: self.get("/readyz").get("clients") == self.clients)
