"""Running a plan, and writing what it found."""

from dataclasses import asdict
from itertools import product
from pathlib import Path

from coinfer.core.storage import write_file
from coinfer.errors import InvalidInput
from coinfer_lab.cells import Result, make_folders, read_json, run_cells, write_json
from coinfer_lab.data import open_data
from coinfer_lab.shards.charts import plot_accuracy, plot_classes
from coinfer_lab.shards.claims import judge
from coinfer_lab.shards.methods import class_counts, make_cell
from coinfer_lab.shards.plan import Plan
from coinfer_lab.shards.report import report
from coinfer_lab.shards.scores import Scores


def run(plan: Plan, out: Path, workers: int | None = None, compute: bool = True) -> Result:
    """Compute the missing cells, and write the tables, plots and `shards.json` into `out`."""
    # These two fail on a bad partition or folder, and so come before hours of training.
    counts = {shards: class_counts(plan, shards) for shards in plan.shards}
    folder = plan.state / "lab" / "cells"
    make_folders(folder, out)
    # Seed by seed, so that a run that is cut short has a whole table.
    grid = list(product(range(plan.seeds), plan.shards, plan.methods))
    cells = [make_cell(plan, method, shards, seed) for seed, shards, method in grid]
    if compute:
        run_cells(cells, folder, workers)
    finished = [
        {"method": method, "shards": shards, "seed": seed, **result}
        for (seed, shards, method), cell in zip(grid, cells, strict=True)
        if (result := cell.result(folder))
    ]
    if not finished:
        raise InvalidInput(f"{folder} has no finished cell of these options; drop --report-only")
    scores = Scores(finished)
    labels = open_data(plan.data, plan.state).labels
    summary = {
        "data": Path(plan.data).resolve().name,
        "options": {
            name: getattr(plan, name) for name in ("clients", "epochs", "members", "rounds")
        },
        "cells": finished,
        "traffic": scores.traffic(),
        "claims": [asdict(verdict) for verdict in judge(scores)],
        "labels": labels,
        "class_counts": counts,
    }
    write_json(out / "shards.json", summary)
    write_file(out / "shards.md", report(scores).encode())
    plot_accuracy(scores, out / "shards-accuracy.png")
    plot_classes(counts, labels, out / "shards-classes.png")
    return read_json(out / "shards.json")
