"""`coinfer bench fitting`: how `coinfer check` and a site's fit grow with its images."""

import contextlib
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
import typer

from coinfer.errors import Unavailable
from coinfer.images.decoding import encode_png
from coinfer_lab.bench.figures import Run, figure, ratio, report
from coinfer_lab.bench.options import JsonFlag, Runs
from coinfer_lab.bench.servers import Coinfer, Server
from coinfer_lab.random_models import random_encoder
from coinfer_lab.tables import markdown_table

log = logging.getLogger(__name__)

_GROWTH, _CLASSES, _SIDE = 10, 10, 32
_LOOK_SECONDS = 0.2


def command(
    settings: Runs,
    images: Annotated[int, typer.Option(min=100, help="In the small folder.")] = 20_000,
    width: Annotated[int, typer.Option(min=2, max=4096, help="Features of an image.")] = 2304,
    as_json: JsonFlag = False,
) -> None:
    """Check a folder of thumbnails and fit ridge on it, and then one of ten times as many.

    The encoder is one random layer, as a real one takes a fixed time for each image.
    """
    results: dict[str, list[Run]] = {}
    with tempfile.TemporaryDirectory() as name:
        data, encoder = Path(name, "images"), random_encoder(Path(name, "encoder"), width)
        for start, count in (0, images), (images, _GROWTH * images):
            _write(data, range(start, count))
            for number in range(settings.runs):
                log.info("%d images, round %d of %d", count, number + 1, settings.runs)
                with tempfile.TemporaryDirectory() as state:
                    run = _check(data, Path(state)) | _fit(data, encoder, Path(state))
                results.setdefault(str(count), []).append(run)
    small, large = results.values()
    rows = [
        [key.replace("_", ", "), figure(small, key), figure(large, key), ratio(large, small, key)]
        for key in small[0]
    ]
    table = markdown_table(["Images", *results, "Growth"], rows)
    report({"width": width, "runs": results}, [table], settings.out, as_json)


def _write(folder: Path, numbers: range) -> None:
    for number in numbers:
        pixels = np.random.default_rng(number).integers(0, 256, (_SIDE, _SIDE, 3), np.uint8)
        (own := folder / f"class-{number % _CLASSES}").mkdir(parents=True, exist_ok=True)
        (own / f"{number}.png").write_bytes(encode_png(pixels))


def _check(data: Path, state: Path) -> Run:
    with Server(state) as server:
        process = server.start("coinfer_cli", "check", "--data", data)
        return _watched("check", process, lambda: process.status() == psutil.STATUS_ZOMBIE)


def _fit(data: Path, encoder: Path, state: Path) -> Run:
    with Coinfer(state, "--encoder", encoder) as server:
        flags = "--data", data, "--state", state, "--aggregator", server.address
        recipe = "--recipe", "ridge", "--epsilon", "inf"
        own = {"XDG_STATE_HOME": str(state)}
        process = server.start("coinfer_cli", "client", *flags, *recipe, variables=own)
        server.wait_for(lambda: bool(server.get("/readyz")))
        return _watched("fit", process, lambda: server.get("/readyz").get("clients") == 1)


def _watched(name: str, process: psutil.Process, is_done: Callable[[], bool]) -> Run:
    """The time since a process started, and the most memory that it and its children held."""
    most = 0
    while not is_done():
        if process.status() == psutil.STATUS_ZOMBIE and not is_done():
            raise Unavailable(f"the {name} has failed; run it by hand to see why")
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            most = max(most, sum(each.memory_info().rss for each in family))
        time.sleep(_LOOK_SECONDS)
    return {f"{name}_seconds": time.time() - process.create_time(), f"{name}_megabytes": most / 1e6}
