"""`coinfer experiment epsilon`."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.learning.features import load_features
from coinfer.models.encoder_folder import EncoderFolder, read_encoder
from coinfer.simulation.partitions import Partition
from coinfer_lab.cells import Cell, Result, make_folders, run_cells
from coinfer_lab.data import open_data
from coinfer_lab.epsilon.experiment import Draw
from coinfer_lab.epsilon.report import write_report
from coinfer_lab.pool import Progress

EPSILONS = (0.5, 1, 2, 4, 8, math.inf)
DELTA = 1e-5
_REVISION = 2


def command(
    data: Annotated[list[str], Option(help="Data with a test split; may be repeated.")],
    encoder: Annotated[Path, Option(help="A folder from `coinfer encoder`, with no --reference.")],
    draws: Annotated[int, Option(min=1, help="Of the sites, the reference and the noise.")] = 3,
    canaries: Annotated[int, Option(min=100, max=50_000, help="Releases in each audit.")] = 4_000,
    workers: Annotated[int | None, Option(min=1, help="How many cores to use.")] = None,
    state: Annotated[Path, Option(help="Keeps features and finished cells.")] = DEFAULT_STATE,
    out: Annotated[Path, Option(help="Gets epsilon.json and the plot.")] = Path("results"),
    as_json: Annotated[bool, Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Measure the recipe ridge at each ε, and audit its release by canaries.

    Data that names its sites is divided by those, and any other among 12 clients at K = 2.
    """
    make_folders(state, out)
    folder = read_encoder(encoder)

    def key(spec: str, **own: int) -> Result:
        source = open_data(spec, state)
        images = [source.fingerprint(), source.test_fingerprint]
        return {"revision": _REVISION, "data": images, "encoder": folder.digest, **own}

    cells = [
        Cell(f"epsilon {name}", key(spec, draws=draws), partial(_score, spec, folder, state, draws))
        for spec, name in ((spec, Path(spec).name) for spec in data)
    ]
    audit = partial(_audit, data[0], folder, state, canaries)
    cells.append(Cell("epsilon canaries", key(data[0], canaries=canaries), audit))
    *sets, audited = run_cells(cells, state / "lab" / "cells", workers)
    settings = {"delta": DELTA, "epsilons": [f"{epsilon:g}" for epsilon in EPSILONS]}
    summary = settings | {"encoder": folder.manifest.name, "sets": sets, "canaries": audited}
    tables = write_report(summary, out)
    print(json.dumps(summary) if as_json else tables)
    print(f"wrote epsilon.json and epsilon.png to {out}", file=sys.stderr)


def _draws(
    spec: str, encoder: EncoderFolder, state: Path, progress: Progress
) -> Callable[[int, bool], Draw]:
    source = open_data(spec, state)
    train = load_features(source, "train", encoder, None, state, lambda done: progress(done / 2))
    test = load_features(source, "test", encoder, None, state)

    def draw(seed: int, centred: bool) -> Draw:
        kind: Literal["site", "shards"] = "site" if source.sites("train") else "shards"
        shards = Partition(partition=kind, shards=2, seed=seed, hold_out=0).shards_of(source)
        return Draw.of(train, test, [shard.train for shard in shards], DELTA, seed, centred)

    return draw


def _score(
    spec: str, encoder: EncoderFolder, state: Path, draws: int, progress: Progress
) -> Result:
    draw_of = _draws(spec, encoder, state, progress)
    accuracy, lacking, cases = defaultdict(list), defaultdict(list), defaultdict(list)
    for seed in range(draws):
        draw, uncentred = draw_of(seed, True), draw_of(seed, False)
        for epsilon in EPSILONS:
            accuracy[f"{epsilon:g}"].append(round(draw.accuracy(draw.heads(epsilon)), 4))
            lacking[f"{epsilon:g}"].append(round(uncentred.accuracy(uncentred.heads(epsilon)), 4))
        for case, score in draw.mixes().items():
            cases[case].append(round(score, 4))
        progress(0.5 + 0.5 * (seed + 1) / draws)
    scores = {"accuracy": accuracy, "without_reference": lacking, "cases": cases}
    return {"name": Path(spec).name, "sites": len(draw.sites), **scores}


def _audit(
    spec: str, encoder: EncoderFolder, state: Path, canaries: int, progress: Progress
) -> Result:
    """Images that are centred on references take the short way, and the others may take steps."""
    draws = [_draws(spec, encoder, state, progress)(0, centred) for centred in (True, False)]
    bounds = {
        f"{epsilon:g}": [round(draw.audit(epsilon, canaries), 3) for draw in draws]
        for epsilon in EPSILONS
    }
    return {"canaries": canaries, "bounds": bounds}
