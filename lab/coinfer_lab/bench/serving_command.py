"""`coinfer bench serving`: the product against its peers and against the limit."""

import logging
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from coinfer.errors import Unavailable
from coinfer_lab.bench.contenders import contenders
from coinfer_lab.bench.figures import Run, figure, ratio, report
from coinfer_lab.bench.limit import measure_limit
from coinfer_lab.bench.load import Load, Measured
from coinfer_lab.bench.options import JsonFlag, Workload, query_images, trained_models
from coinfer_lab.bench.servers import Coinfer, Server
from coinfer_lab.tables import markdown_table

log = logging.getLogger(__name__)

_LENGTH = {1: 0.5, 64: 1, 256: 2}
_PEERS_LENGTH = 4
"""What is in flight at the end is not counted, so slow answers need a longer run."""


def command(
    workload: Workload,
    peers: Annotated[
        str, typer.Option(help="With commas between, or `none`.")
    ] = "ray,ray-optimised,obvious",
    clients: Annotated[int, typer.Option(min=1, help="Models in the network.")] = 12,
    rate: Annotated[float, typer.Option(min=1, help="The fixed arrival rate, a second.")] = 25,
    as_json: JsonFlag = False,
) -> None:
    """Serve the same models through coinfer and its peers, one small image a request."""
    names = [] if peers == "none" else peers.split(",")
    servers = contenders(names, workload.recipe, workload.released)
    # Versions of coinfer differ by less than a machine drifts, so they run side by side.
    groups = [[name for name in servers if name not in names], *([name] for name in names)]
    network = workload.network(clients)
    models, images = trained_models(network), query_images(network)
    results: dict[str, list[Run]] = {name: [] for name in [*servers, "limit"]}
    answers: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        load = Load(images, Path(scratch, "load"))
        for number in range(workload.runs):
            for group in groups:
                log.info("round %d of %d: %s", number + 1, workload.runs, ", ".join(group))
                with ExitStack() as stack:
                    up = {n: stack.enter_context(servers[n](models, Path(scratch))) for n in group}
                    for name, server in up.items():
                        server.wait_for_answers(images[0], len(models))
                        reply = server.predict(images[0]).json()
                        answers[name] = reply["predictions"][0]["probabilities"]
                        _check_same(name, answers[name], answers["coinfer"])
                    for name, run in _measure(up, load, rate, workload.seconds).items():
                        results[name].append(run)
            results["limit"].append(measure_limit(models, images, workload.seconds / 2))
    record = {"recipe": workload.recipe, "clients": clients, "rate": rate, "runs": results}
    report(record, _tables(results, rate), workload.out, as_json)


def _check_same(name: str, theirs: Mapping[str, float], ours: Mapping[str, float]) -> None:
    if not np.allclose([theirs[label] for label in ours], list(ours.values()), atol=1e-4):
        raise Unavailable(f"{name} does not answer as coinfer does, so its speed means nothing")


def _measure(
    servers: Mapping[str, Server], load: Load, rate: float, seconds: int
) -> dict[str, Run]:
    """Each figure for all servers in turn."""
    ours = {name: server for name, server in servers.items() if isinstance(server, Coinfer)}
    seconds *= 1 if ours else _PEERS_LENGTH
    runs: dict[str, Run] = {name: {} for name in servers}

    def note(name: str, key: object, measured: Measured) -> None:
        runs[name] |= {f"{each}_{key}": getattr(measured, each) for each in ("rate", "p50", "p99")}

    def saturate(server: Server, level: int) -> Measured:
        return load.saturate(server.port, level, max(1, round(seconds * _LENGTH[level])))

    for server in servers.values():
        load.saturate(server.port, 8, max(1, seconds // 2))
    for name, server in servers.items():
        note(name, "steady", load.at_rate(server.port, rate, seconds))
    for level in (1, 64, 256) if ours else (1, 64):
        for name, server in servers.items():
            note(name, level, saturate(server, level))
    for name, network in ours.items():
        network.lower_clients_priority()
        note(name, "favoured", saturate(network, 256))
    return {name: run | {"megabytes": servers[name].megabytes()} for name, run in runs.items()}


def _tables(results: Mapping[str, list[Run]], rate: float) -> list[str]:
    ours, limit = results["coinfer"], results["limit"]
    servers = [name for name in results if name != "limit"]
    rows = {
        "Answers a second, 64 connections": "rate_64",
        "p50 and p99 there, ms": "p50_64 p99_64",
        "Answers a second, 256 connections": "rate_256",
        "p50 and p99 there, ms ": "p50_256 p99_256",
        "Answers a second there, clients at nice 10": "rate_favoured",
        "p50 and p99 at one connection, ms": "p50_1 p99_1",
        f"p50 and p99 at {rate:g} a second, ms": "p50_steady p99_steady",
        "Memory (PSS), MB": "megabytes",
    }
    figures = [
        [
            title,
            *(
                " / ".join(filter(None, (figure(results[n], k) for k in keys.split())))
                for n in servers
            ),
        ]
        for title, keys in rows.items()
    ]
    keys = "rate_64", "rate_256", "rate_favoured", "p50_1", "megabytes"
    ratios = [[name, *(ratio(ours, results[name], key) for key in keys)] for name in servers[1:]]
    ratios.append(["the limit", *(ratio(ours, limit, key, "rate") for key in keys[:3]), "", ""])
    titles = "Throughput at 64", "At 256", "At 256, clients at nice 10", "Latency at 1", "Memory"
    steps = [[figure(limit, key) for key in ("rate", "decode_us", "models_us", "rule_us")]]
    return [
        markdown_table(["coinfer over", *titles], ratios),
        markdown_table(["", *servers], figures),
        markdown_table(["The limit, a second", "Decoding, µs", "Models, µs", "Rule, µs"], steps),
    ]
