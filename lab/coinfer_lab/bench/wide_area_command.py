"""`coinfer bench wide-area`: every client at the end of a long and narrow link of its own."""

import logging
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from coinfer_lab.bench.figures import Run, figure, ratio, report
from coinfer_lab.bench.load import Load
from coinfer_lab.bench.options import JsonFlag, Workload, query_images, trained_models
from coinfer_lab.bench.servers import Coinfer, versions
from coinfer_lab.bench.slow_link import SlowLink
from coinfer_lab.random_models import random_model
from coinfer_lab.tables import markdown_table

log = logging.getLogger(__name__)

_LARGE = 512
_ALIKE, _MIXED = "alike", f"with one {_LARGE}-pixel client"
_CONNECTIONS = {_ALIKE: (8, 256), _MIXED: (8,)}


def command(
    workload: Workload,
    clients: Annotated[int, typer.Option(min=1, help="Models in the network.")] = 12,
    delay: Annotated[float, typer.Option(min=0, max=1000, help="Milliseconds each way.")] = 80,
    megabits: Annotated[float, typer.Option(min=1, help="A second, for each client.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Serve over slow links, and again after a client with a large input has joined."""
    checkouts = versions(workload.released)
    network = workload.network(clients)
    models, images = trained_models(network), query_images(network)
    results: dict[str, dict[str, list[Run]]] = {case: defaultdict(list) for case in _CONNECTIONS}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        load = Load(images, folder / "load")
        servers = {
            n: stack.enter_context(Coinfer(folder, checkout=c)) for n, c in checkouts.items()
        }
        links: dict[str, list[SlowLink]] = defaultdict(list)
        large = random_model(folder / "large", np.random.default_rng(0), _LARGE)
        for case, joining in [(_ALIKE, models), (_MIXED, [large])]:
            for name, server in servers.items():
                links[name] += [server.add_distant(m, delay / 1000, megabits) for m in joining]
                server.wait_for_clients()
                load.saturate(server.port, _CONNECTIONS[case][-1], 3 if case == _MIXED else 2)
            for number in range(workload.runs):
                log.info("round %d of %d: clients %s", number + 1, workload.runs, case)
                for name, server in servers.items():
                    run = _measure(server, links[name][0], load, case, workload.seconds)
                    results[case][name].append(run)
    record = {"recipe": workload.recipe, "delay": delay, "megabits": megabits, "runs": results}
    report(record, [_table(results)], workload.out, as_json)


def _measure(server: Coinfer, link: SlowLink, load: Load, case: str, seconds: int) -> Run:
    image, before = load.images[0], link.back.bytes
    replies = [server.predict(image).raise_for_status() for _ in range(4)]
    run = {
        "kilobytes": (link.back.bytes - before) / len(replies) / 1000,
        "p50_1": statistics.median(reply.elapsed.total_seconds() for reply in replies) * 1000,
    }
    for level in _CONNECTIONS[case]:
        run[f"rate_{level}"] = load.saturate(server.port, level, seconds).rate
    return run | {"answered": server.predict(image).json()["answered"]}


def _table(results: Mapping[str, Mapping[str, list[Run]]]) -> str:
    titles = {
        "p50_1": "Latency of a lone query, ms",
        "rate_8": "Answers a second, 8 connections",
        "rate_256": "Answers a second, 256 connections",
        "kilobytes": "kB to a small client for an image",
        "answered": "Clients in the next answer",
    }
    names = list(results[_ALIKE])
    rows = [
        [
            case,
            title,
            *(figure(runs[name], key) for name in names),
            *(ratio(runs["coinfer"], runs[name], key) for name in names[1:]),
        ]
        for case, runs in results.items()
        for key, title in titles.items()
        if key in runs["coinfer"][0]
    ]
    return markdown_table(["Clients", "", *names, *["Ratio"] * len(names[1:])], rows)
