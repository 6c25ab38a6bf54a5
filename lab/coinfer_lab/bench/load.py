"""Load on a server of our own on loopback: saturation by wrk, and a fixed arrival rate."""

import asyncio
import json
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import uvloop

from coinfer.errors import InvalidInput, Unavailable

_PATIENCE = 60
_SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  for number = 1, tonumber(arguments[2]) do
    local file = io.open(arguments[1] .. "/" .. number, "rb")
    requests[number] = file:read("*a")
    file:close()
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
function done(summary, latency)
  local e = summary.errors
  print(string.format("[%d, %d, %d, %d, %d]", summary.requests, summary.duration,
    e.connect + e.read + e.write + e.status, latency:percentile(50), latency:percentile(99)))
end
"""


@dataclass(frozen=True)
class Measured:
    rate: float
    """Answers a second."""
    p50: float
    """Milliseconds, as is `p99`."""
    p99: float
    answers: int


def _request(image: bytes) -> bytes:
    head = f"POST /v1/predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(image)}\r\n\r\n"
    return head.encode() + image


class Load:
    """Posts one image a request, going round `images`. A single failure voids the measurement."""

    def __init__(self, images: Sequence[bytes], folder: Path) -> None:
        if not shutil.which("wrk"):
            raise InvalidInput("the load generator wrk is missing; install the package `wrk`")
        self.images = images
        self._requests = [_request(image) for image in images]
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "load.lua").write_text(_SCRIPT)
        for number, request in enumerate(self._requests, 1):
            (folder / str(number)).write_bytes(request)

    def saturate(self, port: int, connections: int, seconds: int) -> Measured:
        """Each connection sends its next request as soon as it has an answer."""
        flags = ["-t1", f"-c{connections}", f"-d{seconds}s", f"--timeout={_PATIENCE}s"]
        script = ["-s", self._folder / "load.lua", f"http://127.0.0.1:{port}"]
        arguments = ["wrk", *flags, *script, "--", self._folder, len(self._requests)]
        run = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, check=False)
        if run.returncode:
            raise Unavailable(f"wrk failed: {run.stderr}")
        answers, microseconds, failed, p50, p99 = json.loads(run.stdout.splitlines()[-1])
        if failed or not answers:
            raise Unavailable(f"{failed} of {answers} requests failed; run on a quiet machine")
        # The server is still working on the requests that wrk left unanswered.
        self.at_rate(port, 1, 1)
        return Measured(answers * 1e6 / microseconds, p50 / 1000, p99 / 1000, answers)

    def at_rate(self, port: int, rate: float, seconds: float) -> Measured:
        """Requests leave on schedule whether or not the earlier ones have been answered."""
        latencies = uvloop.run(self._at_rate(port, rate, max(1, round(rate * seconds))))
        p50, p99 = np.percentile(latencies, [50, 99]) * 1000
        return Measured(rate, float(p50), float(p99), len(latencies))

    async def _at_rate(self, port: int, rate: float, count: int) -> list[float]:
        idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

        async def ask(request: bytes, due: float) -> float:
            reader, writer = (
                idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
            )
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: *(\d+)", head)
            if not head.startswith(b"HTTP/1.1 200"):
                raise Unavailable(f"a request failed: {head[:40]!r}; run on a quiet machine")
            # Ray's replies are chunked.
            await (reader.readexactly(int(length[1])) if length else reader.readuntil(b"0\r\n\r\n"))
            idle.append((reader, writer))
            return time.perf_counter() - due

        start, tasks = time.perf_counter(), []
        for number in range(count):
            due = start + number / rate
            await asyncio.sleep(due - time.perf_counter())
            # Lateness of the generator counts too, or a stall would hide its own victims.
            request = self._requests[number % len(self._requests)]
            tasks.append(asyncio.create_task(ask(request, min(due, time.perf_counter()))))
        latencies = await asyncio.wait_for(asyncio.gather(*tasks), _PATIENCE)
        for _, writer in idle:
            writer.close()
        return latencies
