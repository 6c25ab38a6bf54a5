"""The table of servers that `coinfer bench serving` compares."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import psutil

from coinfer.errors import InvalidInput, unknown_name
from coinfer.transport.addresses import free_port
from coinfer_lab.bench.servers import Coinfer, Server, versions

_HERE = "coinfer_lab.bench"


@contextmanager
def _coinfer(checkout: Path | None, models: Sequence[Path], folder: Path) -> Iterator[Server]:
    with Coinfer(folder, checkout=checkout) as server:
        server.add(models)
        yield server


@contextmanager
def ray_server(
    peer: str, optimised: bool, arguments: Sequence[object], folder: Path
) -> Iterator[Server]:
    own = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(folder)}
    own |= {"RAY_SERVE_THROUGHPUT_OPTIMIZED": "1"} if optimised else {}
    with Server(folder) as server:
        server.start(f"{_HERE}.{peer}", server.port, *arguments, variables=own)
        yield server


@contextmanager
def _obvious(models: Sequence[Path], folder: Path) -> Iterator[Server]:
    with Server(folder) as server:
        clients = [(free_port(), model) for model in models]
        for client in clients:
            server.start(f"{_HERE}.obvious_peer", "client", *client)
        arguments = [part for client in clients for part in client]
        server.start(f"{_HERE}.obvious_peer", "gateway", server.port, *arguments)
        yield server


Contender = Callable[[Sequence[Path], Path], AbstractContextManager[Server]]

_PEERS: dict[str, Contender] = {
    "ray": partial(ray_server, "ray_peer", False),
    "ray-optimised": partial(ray_server, "ray_peer", True),
    "obvious": _obvious,
}


def contenders(peers: Sequence[str], recipe: str, released: Path | None) -> dict[str, Contender]:
    check_peers(peers, recipe)
    ours: dict[str, Contender] = {n: partial(_coinfer, c) for n, c in versions(released).items()}
    return ours | {peer: _PEERS[peer] for peer in peers}


def check_peers(peers: Sequence[str], recipe: str) -> None:
    for peer in peers:
        if peer not in _PEERS:
            raise unknown_name("peer", peer, [*_PEERS, "none"])
    if "obvious" in peers and recipe != "plain":
        raise InvalidInput("the peer `obvious` serves the recipe plain alone; drop it from --peers")
    if any(peer.startswith("ray") for peer in peers):
        if not importlib.util.find_spec("ray"):
            raise InvalidInput("Ray is missing; run `make bench`, or drop it from --peers")
        if any(name != "lo" and link.isup for name, link in psutil.net_if_stats().items()):
            raise InvalidInput(
                "Ray listens on every interface with no credentials, so it runs only in a network "
                "namespace of its own; run `make bench`, or drop it from --peers"
            )
