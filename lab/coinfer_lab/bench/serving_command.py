"""`coinfer bench serving`: the product against its peers and against the limit."""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from coinfer.errors import Unavailable
from coinfer_lab.bench.contenders import contenders
from coinfer_lab.bench.figures import Run, figure, ratio, report
from coinfer_lab.bench.limit import measure_limit
from coinfer_lab.bench.load import Load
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
    network = workload.network(clients)
    models, images = trained_models(network), query_images(network)
    results: dict[str, list[Run]] = {name: [] for name in [*servers, "limit"]}
    answers: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        load = Load(images, Path(scratch, "load"))
        for number in range(workload.runs):
            for name, contender in servers.items():
                log.info("round %d of %d: %s", number + 1, workload.runs, name)
                with contender(models, Path(scratch)) as server:
                    server.wait_for_answers(images[0], len(models))
                    reply = server.predict(images[0]).json()
                    answers[name] = reply["predictions"][0]["probabilities"]
                    _check_same(name, answers[name], answers["coinfer"])
                    results[name].append(_measure(server, load, rate, workload.seconds))
            results["limit"].append(measure_limit(models, images, workload.seconds / 2))
    record = {"recipe": workload.recipe, "clients": clients, "rate": rate, "runs": results}
    report(record, _tables(results, rate), workload.out, as_json)


def _check_same(name: str, theirs: Mapping[str, float], ours: Mapping[str, float]) -> None:
    if not np.allclose([theirs[label] for label in ours], list(ours.values()), atol=1e-4):
        raise Unavailable(f"{name} does not answer as coinfer does, so its speed means nothing")


def _measure(server: Server, load: Load, rate: float, seconds: int) -> Run:
    levels = (1, 64, 256) if isinstance(server, Coinfer) else (1, 64)
    seconds *= 1 if isinstance(server, Coinfer) else _PEERS_LENGTH
    load.saturate(server.port, 8, max(1, seconds // 2))
    steady = load.at_rate(server.port, rate, seconds)
    run = {"p50_steady": steady.p50, "p99_steady": steady.p99}
    for level in levels:
        measured = load.saturate(server.port, level, max(1, round(seconds * _LENGTH[level])))
        run |= {f"rate_{level}": measured.rate, f"p50_{level}": measured.p50}
        run[f"p99_{level}"] = measured.p99
    if isinstance(server, Coinfer):
        server.lower_clients_priority()
        run["rate_favoured"] = load.saturate(server.port, 256, round(seconds * _LENGTH[256])).rate
    return run | {"megabytes": server.megabytes()}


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
