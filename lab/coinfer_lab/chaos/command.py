"""`coinfer experiment chaos`."""

import asyncio
import itertools
import logging
import random
from typing import Annotated

from typer import Option

from coinfer_lab.chaos.cluster import Cluster, Shape, running
from coinfer_lab.chaos.faults import FAULTS, Episode, inflict
from coinfer_lab.chaos.load import Query, under_load
from coinfer_lab.chaos.namespaces import isolate
from coinfer_lab.chaos.report import Deadline, JsonFlag, Rate, Row, Seed, conclude
from coinfer_lab.chaos.verdict import during, reached_a_gateway, slow_for, violations

log = logging.getLogger(__name__)

_ALL = list(itertools.product(FAULTS, ["client", "aggregator", "gateway"]))
_QUICK = [("freeze", "client"), ("kill", "aggregator"), ("cut", "aggregator"), ("stop", "gateway")]


def command(
    seed: Seed = 0,
    rounds: Annotated[int, Option(min=1, max=100, help="How often each fault strikes.")] = 2,
    rate: Rate = 20,
    deadline: Deadline = Shape.deadline,
    quick: Annotated[bool, Option("--quick", help="Four faults, once, on three clients.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Kill, stop, freeze and cut off clients, aggregators and gateways while users ask.

    No query may fail, outlive its deadline or differ from the rule on the clients that it counts.
    """
    isolate()
    shape = Shape(clients=3 if quick else Shape.clients, deadline=deadline)
    draw = random.Random(seed)
    schedule = _QUICK if quick else draw.sample(_ALL * rounds, len(_ALL) * rounds)

    async def run() -> tuple[list[Query], list[Episode], list[str]]:
        async with running(shape, seed) as cluster:
            async with under_load(cluster, rate, seed) as queries:
                episodes = await _follow(cluster, schedule, draw)
            return queries, episodes, cluster.tracebacks()

    asked, episodes, tracebacks = asyncio.run(run())
    queries = reached_a_gateway(asked, episodes)
    rows = [
        _row(queries, [e for e in episodes if (e.fault, e.target.role) == kind], deadline)
        for kind in _ALL
        if kind in schedule
    ]
    summary = (
        f"{len(episodes)} faults and {len(queries)} queries with a deadline of {deadline:g} s; "
        f"{len(asked) - len(queries)} more went to a gateway that was down."
    )
    conclude(rows, summary, violations(queries, episodes, deadline) + tracebacks, as_json)


async def _follow(
    cluster: Cluster, schedule: list[tuple[str, str]], draw: random.Random
) -> list[Episode]:
    episodes = []
    for number, (fault, role) in enumerate(schedule, 1):
        await asyncio.sleep(cluster.shape.deadline / 2)
        target = draw.choice([node for node in cluster.nodes if node.role == role])
        log.info("fault %d of %d: %s %s", number, len(schedule), fault, target.name)
        episodes.append(await inflict(cluster, Episode(fault, target), draw))
    return episodes


def _row(queries: list[Query], alike: list[Episode], deadline: float) -> Row:
    hit = [query for episode in alike for query in during(queries, episode)]
    return {
        "fault": f"{alike[0].fault} {alike[0].target.role}",
        "queries": len(hit),
        "failed": sum(bool(query.failure) for query in hit),
        "slowest, s": round(max((query.seconds for query in hit), default=0), 2),
        "slow for, s": round(max(slow_for(queries, episode, deadline) for episode in alike), 1),
        "whole after, s": round(max(episode.recovery for episode in alike), 1),
    }
