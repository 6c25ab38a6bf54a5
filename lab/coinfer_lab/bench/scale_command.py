"""`coinfer bench scale`: many clients, one slow client, and large photos among small requests."""

import itertools
import logging
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from coinfer.aggregation import AUTO
from coinfer.transport.addresses import free_port
from coinfer_lab.bench.disturbances import SlowLink, phone_photo, repeating
from coinfer_lab.bench.figures import Run, figure, ratio, report
from coinfer_lab.bench.load import Load
from coinfer_lab.bench.options import Workload, query_images, trained_models
from coinfer_lab.bench.servers import Coinfer
from coinfer_lab.simulation import Simulation, accuracy
from coinfer_lab.tables import markdown_table

log = logging.getLogger(__name__)

_RATE = 30
_SLOWNESS = 10
_HEALTHY = "healthy"


def command(
    workload: Workload,
    clients: Annotated[int, typer.Option(min=2, help="Clients of the small network.")] = 12,
    growth: Annotated[
        int, typer.Option(min=2, help="The large one has this many times more.")
    ] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Measure the aggregator as the network grows, and latency beside a slow client or photos."""
    network = workload.network(clients)
    models, images = trained_models(network), query_images(network)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        load = Load(images, folder / "load")
        latency = _disturbed(models, load, folder, workload)
        small, large = _grown(models, growth, load, folder, workload)
    scores = _without_one(network)
    sizes = [
        [title, figure(small, key), figure(large, key), ratio(large, small, key)]
        for title, key in [
            ("Processor time for a query, ms", "cpu_ms"),
            ("Memory, MB", "megabytes"),
        ]
    ]
    waits = [
        [name, figure(runs, "p50"), figure(runs, "p99"), ratio(runs, latency[_HEALTHY], "p99")]
        for name, runs in latency.items()
    ]
    tables = [
        markdown_table(["Aggregator", f"{clients} clients", f"{clients * growth}", "Ratio"], sizes),
        markdown_table([f"At {_RATE} a second", "p50, ms", "p99, ms", "p99 over healthy"], waits),
        markdown_table(["Accuracy", "%"], [[name, f"{100 * s:.1f}"] for name, s in scores.items()]),
    ]
    record = {"small": small, "large": large, "latency": latency, "accuracy": scores}
    report({"recipe": workload.recipe, **record}, tables, workload.out, as_json)


def _grown(
    models: Sequence[Path], growth: int, load: Load, folder: Path, workload: Workload
) -> tuple[list[Run], list[Run]]:
    """Both networks stay up, and take turns under load."""
    log.info("starting %d and %d clients", len(models), len(models) * growth)
    results: tuple[list[Run], list[Run]] = [], []
    with Coinfer(folder) as small, Coinfer(folder) as large:
        for server in [small, *[large] * growth]:
            server.add(models)
            server.wait_for_clients()
        for _, (server, runs) in itertools.product(
            range(workload.runs), zip((small, large), results, strict=True)
        ):
            before = sum(server.aggregator.cpu_times()[:2])
            answers = load.saturate(server.port, 1, workload.seconds).answers
            seconds = sum(server.aggregator.cpu_times()[:2]) - before
            megabytes = server.aggregator.memory_info().rss / 1e6
            runs.append({"cpu_ms": 1000 * seconds / answers, "megabytes": megabytes})
    return results


def _disturbed(
    models: Sequence[Path], load: Load, folder: Path, workload: Workload
) -> dict[str, list[Run]]:
    results: dict[str, list[Run]] = defaultdict(list)
    ports, photo, enough = (free_port(), free_port()), phone_photo(), len(models) - 1

    def measure(name: str, server: Coinfer) -> None:
        measured = load.at_rate(server.port, _RATE, workload.seconds)
        results[name].append({"p50": measured.p50, "p99": measured.p99})

    with (
        closing(SlowLink(ports[0])) as link,
        closing(SlowLink(ports[1])) as other_link,
        Coinfer(folder) as healthy,
        Coinfer(folder) as patient,
        Coinfer(folder, "--enough", enough) as hasty,
    ):
        healthy.add(models)
        for server, port, relay in [(patient, ports[0], link), (hasty, ports[1], other_link)]:
            server.add(models[1:])
            server.add(models[:1], "--port", port, "--advertise", relay.address)
        for server in (healthy, patient, hasty):
            server.wait_for_clients()
        for server in (healthy, patient, hasty):
            load.saturate(server.port, 8, 1)
        for number in range(workload.runs):
            log.info("round %d of %d: a slow client, and photos", number + 1, workload.runs)
            measure(_HEALTHY, healthy)
            link.delay = other_link.delay = _SLOWNESS * results[_HEALTHY][-1]["p50"] / 1000
            measure("one slow client", patient)
            measure(f"one slow client, --enough {enough}", hasty)
            with repeating(lambda: healthy.predict(photo).raise_for_status()):
                measure("beside a stream of 12-megapixel JPEGs", healthy)
    return results


def _without_one(network: Simulation) -> dict[str, float]:
    """What it costs not to wait for one client, whichever that is."""
    test = network.test()
    votes = network.votes(test.pixels)
    rows = np.arange(len(votes.cohort))
    scores = [accuracy(AUTO(votes.of_clients(rows[rows != row])), votes, test) for row in rows]
    return {
        "all clients": accuracy(AUTO(votes), votes, test),
        "without one, mean": float(np.mean(scores)),
        "without one, worst": min(scores),
    }
