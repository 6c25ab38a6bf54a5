"""`coinfer bench scale`: many clients, one slow client, and large photos among small requests."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import typer

from coinfer.strategies import AUTO
from coinfer_lab.bench.disturbances import phone_photo, repeating
from coinfer_lab.bench.figures import Run, figure, ratio, report
from coinfer_lab.bench.growth import growth_table, measure_growth, measure_peaks, peaks_table
from coinfer_lab.bench.load import Load
from coinfer_lab.bench.options import JsonFlag, Workload, query_images, trained_models
from coinfer_lab.bench.servers import Coinfer
from coinfer_lab.simulation import Simulation, accuracy
from coinfer_lab.tables import markdown_table

log = logging.getLogger(__name__)

_RATE = 30
_SLOWNESS = 10
_HEALTHY = "healthy"


def command(
    workload: Workload,
    clients: Annotated[int, typer.Option(min=2, help="Real clients, of which one is slow.")] = 12,
    simulated: Annotated[int, typer.Option(min=1, help="Clients of the small network.")] = 100,
    growth: Annotated[
        int, typer.Option(min=2, help="The large one has this many times more.")
    ] = 10,
    only: Annotated[
        Literal["growth", "memory", "latency"] | None, typer.Option(help="Measure just this.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure the aggregator as the network grows, and latency beside a slow client or photos."""
    record: dict[str, object] = {}
    tables = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if only in (None, "growth"):
            sizes = simulated, simulated * growth
            small, large = measure_growth(sizes, folder, workload.runs, workload.seconds)
            record |= {"small": small, "large": large}
            tables.append(growth_table(sizes, small, large))
        if only in (None, "memory"):
            record["memory"] = peaks = measure_peaks((clients, simulated), folder, workload.runs)
            tables.append(peaks_table(peaks))
        if only in (None, "latency"):
            network = workload.network(clients)
            load = Load(query_images(network), folder / "load")
            latency = _disturbed(trained_models(network), load, folder, workload)
            scores = _without_one(network)
            record |= {"recipe": workload.recipe, "latency": latency, "accuracy": scores}
            tables += _tables(latency, scores)
    report(record, tables, workload.out, as_json)


def _tables(latency: Mapping[str, list[Run]], scores: Mapping[str, float]) -> list[str]:
    waits = [
        [name, figure(runs, "p50"), figure(runs, "p99"), ratio(runs, latency[_HEALTHY], "p99")]
        for name, runs in latency.items()
    ]
    return [
        markdown_table([f"At {_RATE} a second", "p50, ms", "p99, ms", "p99 over healthy"], waits),
        markdown_table(["Accuracy", "%"], [[name, f"{100 * s:.1f}"] for name, s in scores.items()]),
    ]


def _disturbed(
    models: Sequence[Path], load: Load, folder: Path, workload: Workload
) -> dict[str, list[Run]]:
    results: dict[str, list[Run]] = defaultdict(list)
    photo, enough = phone_photo(), len(models) - 1

    def measure(name: str, server: Coinfer) -> None:
        measured = load.at_rate(server.port, _RATE, workload.seconds)
        results[name].append({"p50": measured.p50, "p99": measured.p99})

    with (
        Coinfer(folder) as healthy,
        Coinfer(folder) as patient,
        Coinfer(folder, "--enough", enough) as hasty,
    ):
        healthy.add(models)
        for server in (patient, hasty):
            server.add(models[1:])
        link, other_link = patient.add_distant(models[0]), hasty.add_distant(models[0])
        for server in (healthy, patient, hasty):
            server.wait_for_clients()
        for server in (healthy, patient, hasty):
            load.saturate(server.port, 8, 1)
        for number in range(workload.runs):
            log.info("round %d of %d: a slow client, and photos", number + 1, workload.runs)
            measure(_HEALTHY, healthy)
            link.delay = other_link.delay = _SLOWNESS * results[_HEALTHY][-1]["p50"] / 2000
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
