"""`coinfer experiment screening`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer_lab.calibration.command import RECIPES
from coinfer_lab.shards.plan import parse_methods


def command(
    sets: Annotated[list[str], Option("--data", help="Data with a test split; repeat for more.")],
    recipes: Annotated[str, Option(help="Which to measure.")] = ",".join(RECIPES),
    encoder: Annotated[Path | None, Option(help="An encoder folder, not the default.")] = None,
    shards: Annotated[int, Option(help="K, for data that names no sites.", min=1)] = 2,
    clients: Annotated[int, Option(help="How many share such data.", min=2, max=1000)] = 12,
    seed: Annotated[int, Option(help="Of the partitions.", min=0)] = 0,
    workers: Annotated[int | None, Option(help="Cores to use; all by default.", min=1)] = None,
    state: Annotated[Path, Option(help="Keeps features, models and answers.")] = DEFAULT_STATE,
    out: Annotated[Path, Option(help="Gets screening.json.")] = Path("results"),
    as_json: Annotated[bool, Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Let each site join the rest in turn: as it is, with wrong labels, and as a liar.

    It is screened on the others' held-out images, and its harm is measured on the test split. Each
    set's images are also the foreign data of the next.
    """
    chosen = parse_methods(recipes, RECIPES)
    from coinfer_lab.screening.experiment import run, table

    summary = run(sets, chosen, encoder, shards, clients, seed, state, out, workers)
    print(json.dumps(summary) if as_json else table(summary))
