"""`coinfer experiment leaks`."""

import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from coinfer.core.storage import write_file
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.errors import InvalidInput
from coinfer.learning.settings import Training
from coinfer.models.encoder_folder import read_encoder
from coinfer_lab.tables import markdown_table


def command(
    data: Annotated[str, Option(help="Data with a test split.")] = "cifar10",
    recipes: Annotated[
        str,
        Option(
            help="With commas; NAME:ε adds differential privacy, as in ridge:8. The name `export` "
            "attacks an exported snapshot of ridge."
        ),
    ] = "turns,plain,ensemble,early-exit",
    sizes: Annotated[str, Option(help="Images a site, with commas.")] = "100,400,4000",
    sites: Annotated[int, Option(help="Of each size, as far as the data lasts.", min=2)] = 3,
    classes: Annotated[int | None, Option(help="Use only the first so many.", min=2)] = None,
    encoder: Annotated[Path | None, Option(help="The folder, for ridge and backbone.")] = None,
    workers: Annotated[int | None, Option(help="How many cores to use.", min=1)] = None,
    state: Annotated[Path, Option(help="Keeps features and finished cells.")] = DEFAULT_STATE,
    out: Annotated[Path, Option(help="Gets the table.")] = Path("results"),
    as_json: Annotated[bool, Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Attack sites of several sizes, for each recipe, with every attack of an audit."""
    from coinfer_lab.cells import Cell, make_folders, run_cells, write_json
    from coinfer_lab.leaks.exports import measure_export
    from coinfer_lab.leaks.sites import HEAD_OF, Sites

    if not all(size.strip().isdecimal() and int(size) >= 25 for size in sizes.split(",")):
        raise InvalidInput("--sizes takes whole numbers from 25 up, such as 100,400")
    make_folders(out, state)
    cells, rows = [], list[dict[str, Any]]()
    for name in map(str.strip, recipes.split(",")):
        is_export = name.partition(":")[0] == "export"
        training = _training(name.replace("export", "ridge"))
        own = encoder if training.recipe in HEAD_OF else None
        if training.recipe in HEAD_OF and not own:
            raise InvalidInput(f"{name} needs --encoder DIR; `coinfer encoder` makes one")
        for size in map(int, sizes.split(",")):
            plan = Sites(data, training, size, sites, classes, state, own)
            key = {"data": plan.source.fingerprint(), "training": training.effective()}
            key |= {"encoder": read_encoder(own).digest} if own else {}
            measure = partial(measure_export, plan) if is_export else plan.measure
            counts = {"images": size, "sites": sites, "classes": classes}
            cells.append(Cell(f"leaks {name} {size}", key | counts, measure))
            rows.append({"recipe": name, "images": size})
    results = run_cells(cells, state / "lab" / "cells", workers)
    rows = [row | result for row, result in zip(rows, results, strict=True)]
    summary = {"data": Path(data).name, "classes": classes, "rows": rows}
    write_json(out / "leaks.json", summary)
    write_file(out / "leaks.md", f"{table(rows)}\n".encode())
    print(json.dumps(summary) if as_json else table(rows))
    print(f"wrote leaks.md and leaks.json to {out}", file=sys.stderr)


def _training(name: str) -> Training:
    recipe, _, epsilon = name.partition(":")
    try:
        training = Training(recipe=recipe, epsilon=float(epsilon) if epsilon else None)
    except ValueError:
        raise InvalidInput(f"{name!r} has no valid ε; write it as in ridge:8") from None
    if training.reads("unseen") or (training.private and not training.reads("epsilon")):
        raise InvalidInput(f"this experiment cannot run {name!r}; try plain, or ridge:8")
    return training


def strongest(row: dict[str, Any], on_moment: bool) -> str:
    aucs = {name: auc for name, auc in row["auc"].items() if ("moment" in name) == on_moment}
    name = max(aucs, key=lambda name: aucs[name], default="")
    return f"{aucs[name]:.2f} ({name})" if name else "–"


def table(rows: Sequence[dict[str, Any]]) -> str:
    header = ["Recipe", "Images", "Accuracy alone", "Sites that leak", "Answers", "Moment"]
    lines = [
        [
            row["recipe"],
            str(row["images"]),
            f"{row['accuracy']:.1%}",
            f"{row['verdicts'].count('leaks')} of {len(row['verdicts'])}",
            strongest(row, on_moment=False),
            strongest(row, on_moment=True),
        ]
        for row in rows
    ]
    return markdown_table(header, lines)
