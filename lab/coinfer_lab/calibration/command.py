"""`coinfer experiment calibration`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.errors import InvalidInput
from coinfer_lab.shards.plan import parse_methods

RECIPES = ("ridge", "backbone", "turns")


def command(
    sets: Annotated[list[str], Option("--data", help="Data with a test split; repeat for more.")],
    recipes: Annotated[str, Option(help="Which to measure.")] = ",".join(RECIPES),
    error: Annotated[float, Option(help="As for `coinfer calibrate`.")] = 0.05,
    normal: Annotated[
        list[str] | None, Option(help="A set's normal class; repeat for more.")
    ] = None,
    encoder: Annotated[Path | None, Option(help="An encoder folder, not the default.")] = None,
    shards: Annotated[int, Option(help="K, for data that names no sites.", min=1)] = 2,
    clients: Annotated[int, Option(help="How many share such data.", min=2, max=1000)] = 12,
    workers: Annotated[int | None, Option(help="Cores to use; all by default.", min=1)] = None,
    state: Annotated[Path, Option(help="Keeps features, models and answers.")] = DEFAULT_STATE,
    out: Annotated[Path, Option(help="Gets calibration.json.")] = Path("results"),
    as_json: Annotated[bool, Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Calibrate on the clients' held-out images, and measure on the test split.

    Each set's test images are also the strangers of the other sets. Data with a column `site` is
    divided by that, and `digits` as in the demo.
    """
    if not 0 < error < 1:
        raise InvalidInput("--error must be above 0 and below 1, such as 0.05 for 5%")
    chosen = parse_methods(recipes, RECIPES)
    from coinfer_lab.calibration.experiment import run, tables

    summary = run(sets, chosen, error, normal or (), encoder, shards, clients, state, out, workers)
    print(json.dumps(summary) if as_json else tables(summary))
