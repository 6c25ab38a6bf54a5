"""`coinfer experiment heatmaps`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from coinfer.datasets.catalog import DEFAULT_STATE


def command(
    sets: Annotated[list[str], Option("--data", help="Data with a test split; repeat for more.")],
    images: Annotated[int, Option(help="Test images of a set; each is 76 queries.", min=2)] = 100,
    encoder: Annotated[Path | None, Option(help="An encoder folder, not the default.")] = None,
    state: Annotated[Path, Option(help="Keeps the features.")] = DEFAULT_STATE,
    out: Annotated[Path, Option(help="Gets heatmaps.json.")] = Path("results"),
    as_json: Annotated[bool, Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Cover the hottest ninth of images under `ridge`, and compare with other ninths.

    Of `parts?kind=anomaly`, only bad parts are covered, and the map is also checked by their masks.
    """
    from coinfer_lab.heatmaps.experiment import run, table

    summary = run(sets, images, encoder, state, out)
    print(json.dumps(summary) if as_json else table(summary))
