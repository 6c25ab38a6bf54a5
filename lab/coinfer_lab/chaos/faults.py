"""The faults. Each leaves a quorum in reach, and ends with the network whole again."""

import asyncio
import contextlib
import random
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from coinfer_lab.chaos.cluster import Cluster, Node

_HOLD_SECONDS = (7.0, 8.0)
"""Well past the silence after which a peer counts as gone."""


@dataclass
class Episode:
    fault: str
    target: Node
    began: float = field(default_factory=time.monotonic)
    struck: float = 0.0
    """When the target was signalled or cut off."""
    mended: float = 0.0
    """When a freeze or a cut was over."""
    ended: float = 0.0
    recovery: float = 0.0
    """Seconds from a thaw, a mended link or a new process's first reply to a whole network."""
    exit_status: int = 0
    restart_flags: tuple[str, ...] = ()


@contextlib.contextmanager
def _frozen(node: Node) -> Iterator[None]:
    node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.process.send_signal(signal.SIGCONT)


async def _restart(cluster: Cluster, episode: Episode) -> None:
    episode.target.start(*episode.restart_flags)
    await cluster.seconds_until(partial(cluster.series, episode.target))


async def _hold(episode: Episode, draw: random.Random) -> None:
    await asyncio.sleep(draw.uniform(*_HOLD_SECONDS))
    episode.mended = time.monotonic()


async def _kill(cluster: Cluster, episode: Episode, draw: random.Random) -> None:
    await episode.target.end()
    await asyncio.sleep(draw.uniform(0, 1))
    await _restart(cluster, episode)


async def _stop(cluster: Cluster, episode: Episode, draw: random.Random) -> None:
    """SIGTERM, while another client is frozen so that queries are in flight."""
    with _frozen(draw.choice([node for node in cluster.clients if node is not episode.target])):
        await asyncio.sleep(1)
        episode.struck = time.monotonic()
        episode.exit_status = await episode.target.end(signal.SIGTERM)
    await _restart(cluster, episode)


async def _freeze(cluster: Cluster, episode: Episode, draw: random.Random) -> None:
    with _frozen(episode.target):
        await _hold(episode, draw)


async def _cut(cluster: Cluster, episode: Episode, draw: random.Random) -> None:
    """A client from every aggregator, an aggregator from every client, a gateway from one."""
    others = {
        "client": cluster.aggregators,
        "aggregator": cluster.clients,
        "gateway": [draw.choice(cluster.aggregators)],
    }[episode.target.role]
    links = [(episode.target.machine, other.machine) for other in others]
    links += [(far, near) for near, far in links]
    for near, far in links:
        await asyncio.to_thread(near.drop_packets_to, far)
    episode.struck = time.monotonic()
    await _hold(episode, draw)
    for near, far in links:
        await asyncio.to_thread(near.deliver_packets_to, far)


FAULTS: dict[str, Callable[[Cluster, Episode, random.Random], Awaitable[None]]] = {
    "kill": _kill,
    "stop": _stop,
    "freeze": _freeze,
    "cut": _cut,
}


async def inflict(cluster: Cluster, episode: Episode, draw: random.Random) -> Episode:
    episode.struck = episode.began
    await FAULTS[episode.fault](cluster, episode, draw)
    episode.recovery = await cluster.seconds_until(cluster.is_whole)
    episode.ended = time.monotonic()
    return episode
