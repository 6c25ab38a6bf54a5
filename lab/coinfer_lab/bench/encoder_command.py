"""`coinfer bench encoder`: ridge clients behind one encoder, against peers and the limit."""

import http.client
import logging
import math
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from coinfer.core.lifecycle import cores
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.errors import Unavailable
from coinfer.images.decoding import decode, encode_png
from coinfer.learning.encoder_store import made_encoder
from coinfer.learning.settings import Training
from coinfer.models.encoder_folder import DEFAULT_ENCODER, read_encoder
from coinfer.simulation.partitions import Partition
from coinfer_lab.bench.contenders import check_peers, ray_server
from coinfer_lab.bench.encoder_limit import measure_encoder, plain_export
from coinfer_lab.bench.figures import Run, figure, ratio, report
from coinfer_lab.bench.options import Runs, query_images, trained_models
from coinfer_lab.bench.servers import Coinfer, Server, search_path, versions
from coinfer_lab.simulation import Simulation
from coinfer_lab.tables import markdown_table

log = logging.getLogger(__name__)

_CONNECTIONS, _SINGLES, _LIMIT_IMAGES = 64, 40, 40
_AWAY_SECONDS = 4


def command(
    runs: Runs,
    data: Annotated[str, typer.Option(help="What the sites hold, and the queries come from.")],
    encoder: Annotated[Path | None, typer.Option(help="A folder, not the default.")] = None,
    released: Annotated[
        Path | None, typer.Option(help="Also measure this earlier checkout, with its encoder.")
    ] = None,
    ray: Annotated[bool, typer.Option(help="Also serve one pooled model on Ray Serve.")] = False,
    clients: Annotated[int, typer.Option(min=1, help="Sites in the network.")] = 12,
    queries: Annotated[int, typer.Option(min=16, help="Requests in one measurement.")] = 320,
    state: Annotated[Path, typer.Option(help="Keeps the encoder and the models.")] = DEFAULT_STATE,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Serve ridge clients through the gateway's encoder, one image a request."""
    check_peers(["ray"] * ray, "ridge")
    versions(released)
    state = state.resolve()
    folder = (
        read_encoder(encoder.resolve()) if encoder else made_encoder(DEFAULT_ENCODER, None, state)
    )
    plain = plain_export(folder, state) if folder.manifest.name == DEFAULT_ENCODER else None
    training = Training(recipe="ridge", epsilon=math.inf, encoder=str(folder.path))
    network = Simulation(data, training, Partition(clients=clients, hold_out=0), state)
    # The pooled model comes first, as it fills the feature cache for all the others.
    (pooled,) = trained_models(network)
    divided = network.partition.model_copy(update={"partition": "iid"})
    models, images = trained_models(replace(network, partition=divided)), query_images(network)
    earlier = released and _fitted_by(released, images, clients, state)
    results: dict[str, list[Run]] = {}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for number in range(runs.runs):
            log.info("round %d of %d", number + 1, runs.runs)
            with _ridge(folder.path, models, scratch) as server:
                figures = {"coinfer": _measure(server, clients, images, queries)}
                figures["coinfer"]["client_megabytes"] = _largest_client(server)
                figures["coinfer"] |= _churn(server, models[-1], images[0])
            figures["limit"] = measure_encoder(folder, plain, images[:_LIMIT_IMAGES])
            # One replica is the smallest, and one for each core the fastest.
            for replicas in sorted({1, cores()}) * ray:
                with ray_server("ray_encoder_peer", True, [pooled, replicas], scratch) as peer:
                    figures[f"ray, replicas: {replicas}"] = _measure(peer, 1, images, queries)
            if earlier:
                with _ridge(*earlier, scratch, released) as server:
                    figures["released"] = _measure(server, clients, images, queries)
                    figures["released"]["client_megabytes"] = _largest_client(server)
                    figures["released"] |= _churn(server, earlier[1][-1], images[0])
            for contender, run in figures.items():
                results.setdefault(contender, []).append(run)
    report({"clients": clients, "runs": results}, _tables(results), runs.out, as_json)


@contextmanager
def _ridge(
    encoder: Path, models: Sequence[Path], scratch: Path, checkout: Path | None = None
) -> Iterator[Coinfer]:
    with Coinfer(scratch, "--encoder", encoder, checkout=checkout) as server:
        server.add(models)
        yield server


def _fitted_by(
    checkout: Path, images: Sequence[bytes], clients: int, state: Path
) -> tuple[Path, list[Path]]:
    """An earlier version's own encoder and models, each on a few images. They change no speed."""
    home, path = state / "lab" / "released-ridge", {"PYTHONPATH": search_path(checkout)}
    encoder, pattern = home / "encoder", "*/models/[!.]*"
    if len(list(home.glob(pattern))) != clients:
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(parents=True)
        with Server(home) as maker:
            maker.start("coinfer_cli", "encoder", "--out", encoder, variables=path).wait()
        with _ridge(encoder, [], home, checkout) as server:
            for number, image in enumerate(islice(cycle(images), 8 * clients)):
                folder = home / str(number // 8) / "images" / str(number % 2)
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{number}.png").write_bytes(encode_png(decode(image, 140)))
            for site in map(home.joinpath, map(str, range(clients))):
                flags = "--data", site / "images", "--state", site, "--name", site.name
                recipe = "--recipe", "ridge", "--epsilon", "inf", "--aggregator", server.address
                server.start("coinfer_cli", "client", *recipe, *flags, variables=path)
            server.wait_for_answers(images[0], clients)
    return encoder, sorted(home.glob(pattern))


def _churn(server: Coinfer, model: Path, image: bytes) -> Run:
    """Lone queries while the last client, which serves `model`, is killed and comes back."""
    clients, replies = server.clients, []

    def ask() -> int:
        replies.append(reply := server.predict(image))
        return int(reply.json().get("answered", 0))

    server.kill_last()
    back = time.monotonic() + _AWAY_SECONDS
    while time.monotonic() < back:
        ask()
    server.add([model])
    server.wait_for(lambda: ask() == clients, pause=0)
    return {
        "churn_ms": 1000 * max(reply.elapsed.total_seconds() for reply in replies),
        "churn_failures": sum(not reply.is_success for reply in replies),
    }


def _measure(server: Server, clients: int, images: Sequence[bytes], queries: int) -> Run:
    server.wait_for_answers(images[0], clients)
    _in_turns(server.port, images, max(2, queries // 10), _CONNECTIONS)
    alone, _ = _in_turns(server.port, images, _SINGLES, 1)
    _, seconds = _in_turns(server.port, images, queries, _CONNECTIONS)
    latency = 1000 * float(np.median(alone))
    return {"rate": queries / seconds, "p50_1": latency, "megabytes": server.megabytes()}


def _in_turns(
    port: int, images: Sequence[bytes], count: int, connections: int
) -> tuple[list[float], float]:
    """Each request's seconds, and those of all. Slow answers come in lumps, which would make a
    count over a fixed time a matter of luck."""

    def ask(image: bytes) -> float:
        started, connection = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/v1/predict", image)
        reply = connection.getresponse()
        body = reply.read()
        connection.close()
        if reply.status != http.HTTPStatus.OK:
            raise Unavailable(f"a request failed: {body[:200]!r}; run on a quiet machine")
        return time.perf_counter() - started

    started = time.perf_counter()
    with ThreadPoolExecutor(connections) as pool:
        latencies = list(pool.map(ask, islice(cycle(images), count)))
    return latencies, time.perf_counter() - started


def _largest_client(server: Server) -> float:
    """Resident megabytes, shared libraries included."""
    clients = (process for process in server.processes() if "client" in process.cmdline())
    return max(process.memory_info().rss for process in clients) / 1e6


def _tables(results: Mapping[str, list[Run]]) -> list[str]:
    ours, limit = results["coinfer"], results["limit"]
    servers = [name for name in results if name != "limit"]
    rows = {
        f"Answers a second, {_CONNECTIONS} connections": "rate",
        "p50 at one connection, ms": "p50_1",
        "Memory of all processes (PSS), MB": "megabytes",
        "The largest client (RSS), MB": "client_megabytes",
        "The slowest lone query over a leave and a join, ms": "churn_ms",
        "Queries that failed then": "churn_failures",
    }
    figures = [[title, *(figure(results[n], key) for n in servers)] for title, key in rows.items()]
    figures.append(
        [
            "coinfer's throughput over it",
            "",
            *(ratio(ours, results[n], "rate") for n in servers[1:]),
        ]
    )
    steps = {
        "The plain export, one image at a time": "plain_singly_ms",
        "The plain export, in batches of 8": "plain_ms",
        "Folded and fused, in batches of 8": "floats_ms",
        "As it is served": "served_ms",
        "Decoding": "decode_ms",
    }
    costs = [[title, figure(limit, key)] for title, key in steps.items() if key in limit[0]]
    share = [[figure(limit, "rate"), ratio(ours, limit, "rate")]]
    return [
        markdown_table(["", *servers], figures),
        markdown_table(["The limit, a second", "coinfer's share of it"], share),
        markdown_table(["On one core", "ms an image"], costs),
    ]
