"""`coinfer experiment overload`."""

import asyncio
import collections
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from coinfer_lab.chaos.cluster import Cluster, Shape, running
from coinfer_lab.chaos.namespaces import isolate
from coinfer_lab.chaos.oversized import CASES, Case, blank_png, in_pieces, json_of
from coinfer_lab.chaos.report import JsonFlag, Row, conclude

log = logging.getLogger(__name__)

_MOST_MB = 1000
_MOST_SECONDS = 3.0
"""Of the gateway's processor, for one request."""
_PHASE_SECONDS = 5.0
_FLAT_MB = 20
_FULL_REQUESTS = 4
"""Of 256 images each; they fill the default queue."""


def command(as_json: JsonFlag = False) -> None:
    """Send a gateway input past each limit, then ten times the load that it can take."""
    isolate()

    async def run() -> "_Trial":
        async with running(Shape(3, 1, 1, quorum=1, deadline=10), seed=0) as cluster:
            trial = _Trial(cluster)
            await trial.flood()
            for case in CASES:
                await trial.send(case)
            trial.violations += cluster.tracebacks()
            return trial

    trial = asyncio.run(run())
    conclude(trial.rows, trial.summary, trial.violations, as_json)


class _Trial:
    def __init__(self, cluster: Cluster) -> None:
        self.rows: list[Row] = []
        self.violations: list[str] = []
        self.summary = ""
        self._http = cluster.http
        self._url = cluster.gateways[0].url
        self._process = psutil.Process(cluster.gateways[0].process.pid)
        self._statuses: collections.Counter[int] = collections.Counter()

    async def send(self, case: Case) -> None:
        body = case.body()
        with self._measured(case.name, case.statuses):
            await asyncio.gather(*(self._post(case, body) for _ in range(case.at_once)))
        if self.rows[-1]["processor, s"] > _MOST_SECONDS * case.at_once:
            self.violations.append(f"{case.name} took the gateway too long")

    async def flood(self) -> None:
        # Images that are slow to decode keep ten times the capacity within this process's reach.
        case = Case("a full request", lambda: json_of(blank_png(400, 400), 256))
        body = case.body()

        async def keep_full(until: float) -> None:
            while time.monotonic() < until:
                await self._post(case, body)

        started = time.monotonic()
        with self._measured("at capacity", (200,)):
            await asyncio.gather(*map(keep_full, [started + _PHASE_SECONDS] * _FULL_REQUESTS))
        capacity = self._statuses.total() / (time.monotonic() - started)
        count = round(10 * capacity * _PHASE_SECONDS)
        for name in ("ten times the capacity", "the same again"):
            with self._measured(name, (200, 429)):
                started = time.monotonic()
                async with asyncio.TaskGroup() as users:
                    for number in range(count):
                        users.create_task(self._post(case, body))
                        due = started + _PHASE_SECONDS * (number + 1) / count
                        await asyncio.sleep(due - time.monotonic())
                    offered = count / (time.monotonic() - started)
        if not self._statuses[429]:
            self.violations.append("the gateway shed no load")
        if offered < 9 * capacity:
            self.violations.append("too little load was offered; run on a quiet machine")
        if self.rows[-1]["peak MB"] > self.rows[-2]["peak MB"] + _FLAT_MB:
            self.violations.append("the gateway's memory grew under overload")
        with self._measured("one request right after", (200,)):
            await self._post(case, body)
        self.summary = (
            f"The capacity was {capacity:.1f} requests of 256 images a second, "
            f"and {offered / capacity:.1f} times that was offered."
        )

    async def _post(self, case: Case, body: bytes) -> None:
        length = {} if case.chunked else {"content-length": str(len(body))}
        try:
            reply = await self._http.post(
                self._url + case.path,
                content=in_pieces(body),
                headers=case.headers | length,
                timeout=120,
            )
        except httpx.TransportError:
            # A refused body is cut off if it goes on for long, and httpx reads only after it.
            self._statuses[0] += 1
            return
        self._statuses[reply.status_code] += 1
        if reply.status_code in (429, 503) and "retry-after" not in reply.headers:
            self.violations.append(f"{case.name} got no Retry-After")

    @contextmanager
    def _measured(self, name: str, allowed: tuple[int, ...]) -> Iterator[None]:
        log.info("%s", name)
        self._statuses.clear()
        proc = Path("/proc", str(self._process.pid))
        # This resets the kernel's record of the peak.
        (proc / "clear_refs").write_text("5")
        before = sum(self._process.cpu_times()[:2])
        yield
        (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", (proc / "status").read_text())
        peak = round(int(kilobytes) * 1024 / 1e6)
        counts = sorted(self._statuses.items())
        replies = ", ".join(f"{n} × {status or 'cut off'}" for status, n in counts)
        seconds = round(sum(self._process.cpu_times()[:2]) - before, 2)
        self.rows.append(
            {"input": name, "replies": replies, "processor, s": seconds, "peak MB": peak}
        )
        if self._statuses.keys() - {*allowed, *([0] if 200 not in allowed else [])}:
            self.violations.append(f"{name} got {replies}")
        if peak > _MOST_MB:
            self.violations.append(f"{name} took the gateway to {peak} MB")
