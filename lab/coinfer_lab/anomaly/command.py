"""`coinfer experiment anomaly`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from coinfer.datasets.catalog import DEFAULT_STATE


def command(
    data: Annotated[str, Option(help="Good and bad parts, with masks in the test split.")],
    encoder: Annotated[Path, Option(help="From `coinfer encoder --kind anomaly`.")],
    clients: Annotated[int, Option(help="How many sites share the lots.", min=1, max=100)] = 3,
    coreset: Annotated[
        list[float] | None,
        Option(help="Also PatchCore with this share of the patches; it needs ./lab[patchcore]."),
    ] = None,
    state: Annotated[Path, Option(help="Keeps PatchCore's patches and answers.")] = DEFAULT_STATE,
    out: Annotated[Path, Option(help="Gets anomaly.json.")] = Path("results"),
    as_json: Annotated[bool, Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Score the test split from good training images alone, and time an image on one core."""
    from coinfer_lab.anomaly.experiment import run, table

    summary = run(data, encoder, clients, coreset or (), state, out)
    print(json.dumps(summary) if as_json else table(summary))
