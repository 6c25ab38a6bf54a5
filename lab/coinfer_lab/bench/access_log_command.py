"""`coinfer bench access-log`: one network behind two gateways, of which one keeps the log."""

import io
import logging
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
import typer
from PIL import Image

from coinfer_lab.bench.figures import Run, figure, ratio, report
from coinfer_lab.bench.load import Load
from coinfer_lab.bench.options import Workload, query_images, trained_models
from coinfer_lab.bench.servers import Coinfer, Server
from coinfer_lab.tables import markdown_table

log = logging.getLogger(__name__)

_CONNECTIONS = {"thumbnails": 128, "photos": 4}


def command(
    workload: Workload,
    clients: Annotated[int, typer.Option(min=1, help="Models in the network.")] = 12,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """What --access-log costs in throughput, for the data's images and for 12-megapixel photos."""
    network = workload.network(clients)
    models, images = trained_models(network), query_images(network)
    results: dict[str, dict[str, list[Run]]] = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        Coinfer(folder := Path(scratch)) as plain,
        Server(folder) as logged,
    ):
        flags = "--port", logged.port, "--aggregator", plain.address, "--access-log", "access.jsonl"
        sides = [
            ("without", plain, plain.processes()[1]),
            ("with", logged, logged.start("coinfer_cli", "gateway", *flags)),
        ]
        plain.add(models)
        plain.wait_for_clients()
        logged.wait_for_answers(images[0], clients)
        for case, files in [("thumbnails", images), ("photos", [_photo(images[0])])]:
            load, runs = Load(files, folder / case), results.setdefault(case, {})
            for number in range(workload.runs + 1):
                log.info("%s: round %d of %d", case, number, workload.runs)
                for name, server, gateway in sides[:: -1 if number % 2 else 1]:
                    run = _measure(load, server, gateway, _CONNECTIONS[case], workload.seconds)
                    # The first round only warms up.
                    runs.setdefault(name, []).extend([run] if number else [])
    headers = ["Images", "", "Without", "With", "Ratio"]
    rows = [
        [case, title, *(figure(r[side], key) for side in r), ratio(r["with"], r["without"], key)]
        for case, r in results.items()
        for key, title in [("rate", "Answers a second"), ("cpu", "Gateway's µs an answer")]
    ]
    report({"runs": results}, [markdown_table(headers, rows)], workload.out, as_json)


def _measure(
    load: Load, server: Server, gateway: psutil.Process, connections: int, seconds: int
) -> Run:
    before = sum(gateway.cpu_times()[:2])
    measured = load.saturate(server.port, connections, seconds)
    spent = sum(gateway.cpu_times()[:2]) - before
    return {"rate": measured.rate, "cpu": 1e6 * spent / measured.answers}


def _photo(thumbnail: bytes) -> bytes:
    """With a sensor's noise, which gives it the size of a phone's file."""
    smooth = np.asarray(Image.open(io.BytesIO(thumbnail)).convert("RGB").resize((4000, 3000)))
    noise = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), np.int16)
    Image.fromarray((smooth + noise).clip(0, 255).astype(np.uint8)).save(
        file := io.BytesIO(), "JPEG", quality=90
    )
    return file.getvalue()
