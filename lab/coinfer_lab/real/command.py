"""`coinfer experiment real`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer_lab.shards.plan import parse_methods

METHODS = ("alone", "turns", "backbone", "ridge", "fedavg", "pooled", "pooled-balanced")
_ON_REQUEST = ("no-turns",)


def command(
    sets: Annotated[list[str], Option("--data", help="Data with a test split; repeat for more.")],
    methods: Annotated[str, Option(help="What to measure; also no-turns.")] = ",".join(METHODS),
    fine_tune: Annotated[
        list[str] | None, Option(help="A set's name: also fine-tune the encoder on it, by FedAvg.")
    ] = None,
    encoder: Annotated[Path | None, Option(help="An encoder folder, not the default.")] = None,
    shards: Annotated[int, Option(help="K, for data that names no sites.", min=1)] = 2,
    clients: Annotated[int, Option(help="How many share such data.", min=2, max=1000)] = 12,
    workers: Annotated[int | None, Option(help="Cores to use; all by default.", min=1)] = None,
    state: Annotated[Path, Option(help="Keeps features, models and cells.")] = DEFAULT_STATE,
    out: Annotated[Path, Option(help="Gets the table.")] = Path("results"),
    as_json: Annotated[bool, Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Compare a site alone, the recipes, FedAvg of a linear head and pooled data.

    Data with a column `site` is divided by that.
    """
    chosen = parse_methods(methods, METHODS + _ON_REQUEST)
    from coinfer_lab.real.experiment import run, table

    summary = run(sets, chosen, encoder, shards, clients, state, out, workers, fine_tune or ())
    print(json.dumps(summary) if as_json else table(summary))
