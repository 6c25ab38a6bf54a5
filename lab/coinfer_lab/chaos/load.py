"""Users who ask at a steady rate whatever happens, and check each answer."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx

from coinfer.strategies import RULES
from coinfer_lab.chaos.cluster import Cluster

WRONG = "the answer is not the rule applied to the clients that it counts"


@dataclass(frozen=True, slots=True)
class Query:
    gateway: str
    sent: float
    seconds: float
    failure: str


async def _ask(cluster: Cluster, draw: random.Random, queries: list[Query]) -> None:
    gateway, image = draw.choice(cluster.gateways), draw.randrange(len(cluster.oracle.images))
    parameters = {
        "rule": draw.choice(
            [
                name
                for name, rule in RULES.items()
                if not rule.fitted and name not in ("sum", "findings", "nearest")
            ]
        ),
        "explain": str(draw.random() < 0.5),
    }
    sent = time.monotonic()
    try:
        reply = await cluster.http.post(
            f"{gateway.url}/v1/predict",
            params=parameters,
            content=cluster.oracle.images[image],
            timeout=2 * cluster.shape.deadline + 2,
        )
    except httpx.TransportError as error:
        failure = type(error).__name__
    else:
        failure = f"{reply.status_code} {reply.text}"
        if reply.is_success:
            failure = "" if cluster.oracle.agrees(image, reply.json()) else WRONG
    queries.append(Query(gateway.name, sent, time.monotonic() - sent, failure))


@contextlib.asynccontextmanager
async def under_load(cluster: Cluster, rate: float, seed: int) -> AsyncIterator[list[Query]]:
    """Ask `rate` times a second during the block. The list is complete after it."""
    queries: list[Query] = []
    draw = random.Random(seed)

    async def keep_asking() -> None:
        while True:
            users.create_task(_ask(cluster, draw, queries))
            await asyncio.sleep(draw.expovariate(rate))

    async with asyncio.TaskGroup() as users:
        asking = users.create_task(keep_asking())
        try:
            yield queries
        finally:
            asking.cancel()
