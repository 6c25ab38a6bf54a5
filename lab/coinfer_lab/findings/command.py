"""`coinfer experiment findings`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from coinfer.datasets.catalog import DEFAULT_STATE


def command(
    data: Annotated[str, Option(help="Multi-label data with a test split.")],
    encoder: Annotated[Path | None, Option(help="An encoder folder, not the default.")] = None,
    clients: Annotated[int, Option(help="How many sites share the patients.", min=2, max=100)] = 4,
    state: Annotated[Path, Option(help="Keeps the features.")] = DEFAULT_STATE,
    out: Annotated[Path, Option(help="Gets findings.json.")] = Path("results"),
    as_json: Annotated[bool, Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Compare each finding's AUC: of a site alone, of the network, and of pooled data."""
    from coinfer_lab.findings.experiment import run, table

    summary = run(data, encoder, clients, state, out)
    print(json.dumps(summary) if as_json else table(summary))
