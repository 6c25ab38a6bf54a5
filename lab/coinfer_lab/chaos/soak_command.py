"""`coinfer experiment soak`."""

import asyncio
import logging
import random
import statistics
import time
from typing import Annotated

import psutil
from typer import Option

from coinfer_lab.chaos.cluster import Cluster, Node, Shape, running
from coinfer_lab.chaos.faults import Episode, inflict
from coinfer_lab.chaos.load import under_load
from coinfer_lab.chaos.namespaces import isolate
from coinfer_lab.chaos.report import Deadline, JsonFlag, Rate, Row, Seed, conclude

log = logging.getLogger(__name__)

_REST_SECONDS = 8.0
_LEAST_SAMPLES = 4
_ALLOWED_GROWTH = {"MB": 5.0, "files": 8, "threads": 4, "series": 0}
"""Pools of connections and threads come and go, and an allocator keeps a few pages."""

Sample = dict[tuple[str, str], float]


def command(
    minutes: Annotated[float, Option(min=0.1, max=1440, help="How long it runs.")] = 20,
    seed: Seed = 0,
    rate: Rate = 20,
    deadline: Deadline = Shape.deadline,
    as_json: JsonFlag = False,
) -> None:
    """Let clients come and go under ever new names, and see whether the other services grow.

    It compares the second quarter of the run with the last, as the first is for warming up.
    """
    isolate()

    async def run() -> tuple[list[Sample], list[str], int]:
        async with running(Shape(clients=4, deadline=deadline), seed) as cluster:
            async with under_load(cluster, rate, seed) as queries:
                samples = await _churn(cluster, 60 * minutes, random.Random(seed))
            failures = [f"a query failed: {query.failure}" for query in queries if query.failure]
            return samples, failures + cluster.tracebacks(), len(queries)

    samples, found, queries = asyncio.run(run())
    quarter = len(samples) // 4
    rows: dict[str, Row] = {}
    for key in samples[0]:
        name, what = key
        early, late = (
            statistics.median(sample[key] for sample in part)
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        rows.setdefault(name, {"service": name})[what] = f"{early:.4g} → {late:.4g}"
        if late - early > _ALLOWED_GROWTH[what]:
            found.append(f"{name} grew from {early:.4g} to {late:.4g} {what}")
    summary = f"{minutes:g} minutes, {len(samples)} faults and {queries} queries."
    conclude(list(rows.values()), summary, found, as_json)


async def _churn(cluster: Cluster, seconds: float, draw: random.Random) -> list[Sample]:
    """The first client's process lives through the run, so that it can be watched too."""
    steady, *changing = cluster.clients
    samples: list[Sample] = []
    started = time.monotonic()
    while (spent := time.monotonic() - started) < seconds or len(samples) < _LEAST_SAMPLES:
        fault = draw.choice(["kill", "kill", "stop", "stop", "freeze", "cut"])
        target = steady if fault == "cut" else draw.choice(changing)
        log.info("%.0f%%: %s %s", 100 * spent / seconds, fault, target.name)
        renamed = ("--name", f"{target.name}.{len(samples)}")
        await inflict(cluster, Episode(fault, target, restart_flags=renamed), draw)
        await asyncio.sleep(_REST_SECONDS)
        samples.append({})
        for node in [*cluster.aggregators, *cluster.gateways, steady]:
            samples[-1] |= await _measure(cluster, node)
    return samples


async def _measure(cluster: Cluster, node: Node) -> Sample:
    process = psutil.Process(node.process.pid)
    return {
        (node.name, "MB"): process.memory_info().rss / 1e6,
        (node.name, "files"): process.num_fds(),
        (node.name, "threads"): process.num_threads(),
        # A status code's first error adds a series, and there are only a few such codes.
        (node.name, "series"): sum("_errors_" not in name for name in await cluster.series(node)),
    }
