"""A network as organisations would run it: a machine for each service, with keys and mutual TLS."""

import asyncio
import contextlib
import itertools
import os
import secrets
import signal
import ssl
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from coinfer.core.lifecycle import SUPERVISED
from coinfer.errors import Unavailable
from coinfer.transport.tls.authority import create_authority
from coinfer.transport.tls.identity import AUTHORITY
from coinfer_lab.chaos.namespaces import Machine
from coinfer_lab.chaos.oracle import Oracle

PORT, _METRICS_PORT = 8000, 9000
_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Shape:
    clients: int = 5
    aggregators: int = 2
    gateways: int = 2
    quorum: int = 2
    deadline: float = 2.0


class Node:
    """One service on its own machine."""

    process: subprocess.Popen[bytes]

    def __init__(self, role: str, number: int, machine: Machine, folder: Path) -> None:
        self.role, self.machine, self.name = role, machine, f"{role}-{number}"
        self.flags = ["--host", machine.address, "--port", str(PORT)]
        self.variables: dict[str, str] = {}
        self.url = f"https://{machine.address}:{PORT}"
        if role != "gateway":
            self.flags += ["--metrics-port", str(_METRICS_PORT)]
            self.url = f"http://{machine.address}:{_METRICS_PORT}"
        self.log = folder / f"{self.name}.log"

    def start(self, *more: str) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("COINFER_")}
        command = [sys.executable, "-P", "-m", "coinfer_cli", self.role, *self.flags, *more]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.machine.enter, *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**inherited, **self.variables, "OPENBLAS_NUM_THREADS": "1", SUPERVISED: "1"},
            )

    async def end(self, how: signal.Signals = signal.SIGKILL) -> int:
        self.process.send_signal(how)
        status = await asyncio.to_thread(self.process.wait)
        self.process.communicate()
        return status


class Cluster:
    def __init__(self, shape: Shape, folder: Path, seed: int) -> None:
        self.shape = shape
        self.oracle = Oracle(folder / "models", shape.clients, seed)
        numbers = itertools.count()

        def nodes(role: str, count: int) -> list[Node]:
            return [Node(role, n, Machine(next(numbers)), folder) for n in range(count)]

        self.aggregators = nodes("aggregator", shape.aggregators)
        self.gateways = nodes("gateway", shape.gateways)
        self.clients = nodes("client", shape.clients)
        self.nodes = [*self.aggregators, *self.gateways, *self.clients]
        hosts = [node.machine.address for node in self.gateways]
        tls = create_authority(folder).issue("services", days=30, role="service", hosts=hosts)
        self.api_key = secrets.token_hex()
        self.trust = ssl.create_default_context(cafile=tls / AUTHORITY)
        self.http = httpx.AsyncClient(
            verify=self.trust,
            headers={"authorization": f"Bearer {self.api_key}"},
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
            trust_env=False,
        )
        self._configure(folder, tls)

    def _configure(self, folder: Path, tls: Path) -> None:
        variables = {
            "API_KEY": self.api_key,
            "JOIN_TOKEN": secrets.token_hex(),
            "SERVICE_TOKEN": secrets.token_hex(),
            "TLS": tls,
            "STATE": folder / "state",
            "AGGREGATOR": ",".join(f"{node.machine.address}:{PORT}" for node in self.aggregators),
            "QUORUM": self.shape.quorum,
            "DEADLINE": self.shape.deadline,
            "ALLOW_VOTES": True,
        }
        for node in self.nodes:
            node.variables = {f"COINFER_{name}": str(value) for name, value in variables.items()}
        for node in self.clients:
            node.flags += [
                "--name",
                node.name,
                "--model",
                str(self.oracle.models[node.name].folder),
            ]

    async def series(self, node: Node) -> dict[str, float]:
        """Its metrics, each by its name and labels as written. Empty if it does not answer."""
        try:
            page = (await self.http.get(f"{node.url}/metrics")).text
        except httpx.TransportError:
            return {}
        samples = [line.rpartition(" ") for line in page.splitlines() if not line.startswith("#")]
        return {name: float(value) for name, _, value in samples}

    async def is_whole(self) -> bool:
        """Every aggregator has every client ready, and every gateway follows every aggregator."""
        ready, followed = 'coinfer_aggregator_members{state="ready"}', "coinfer_gateway_aggregators"
        wanted = [(node, ready, len(self.clients)) for node in self.aggregators]
        wanted += [(node, followed, len(self.aggregators)) for node in self.gateways]
        for node, name, value in wanted:
            if (await self.series(node)).get(name) != value:
                return False
        return True

    async def seconds_until(self, condition: Callable[[], Awaitable[object]]) -> float:
        started = time.monotonic()
        while not await condition():
            for node in self.nodes:
                if node.process.poll() is not None:
                    raise Unavailable(f"{node.name} ended: {node.log.read_text()[-300:]}")
            if time.monotonic() - started > _PATIENCE_SECONDS:
                raise Unavailable(f"the network was not whole after {_PATIENCE_SECONDS} s")
            await asyncio.sleep(0.25)
        return time.monotonic() - started

    def tracebacks(self) -> list[str]:
        """The first traceback in each service's log."""
        logs = {node.name: node.log.read_text().partition("Traceback") for node in self.nodes}
        return [f"{name} logged a traceback{log[2][:2000]}" for name, log in logs.items() if log[1]]


@contextlib.asynccontextmanager
async def running(shape: Shape, seed: int) -> AsyncIterator[Cluster]:
    """Call `namespaces.isolate` first."""
    with TemporaryDirectory(prefix="coinfer-chaos-") as folder:
        cluster = Cluster(shape, Path(folder), seed)
        async with contextlib.AsyncExitStack() as stack:
            for node in cluster.nodes:
                stack.callback(node.machine.close)
                node.start()
                stack.push_async_callback(node.end)
            stack.push_async_callback(cluster.http.aclose)
            await cluster.seconds_until(cluster.is_whole)
            yield cluster
