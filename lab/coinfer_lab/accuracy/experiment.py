"""Running a plan, and writing what it found."""

from dataclasses import asdict
from pathlib import Path

from coinfer.core.storage import write_file
from coinfer.errors import InvalidInput
from coinfer_lab.accuracy.chart import plot
from coinfer_lab.accuracy.methods import cells
from coinfer_lab.accuracy.plan import Plan
from coinfer_lab.accuracy.report import report
from coinfer_lab.accuracy.tuned_fedavg import Tuning
from coinfer_lab.accuracy.tuning import search, search_uneven
from coinfer_lab.cells import Cell, Result, make_folders, read_json, run_cells, write_json


def run(plan: Plan, out: Path, workers: int | None = None, compute: bool = True) -> Result:
    """Compute the missing cells, and write `accuracy.md`, `.png` and `.json` into `out`."""
    # Bad data, a bad partition or a bad folder must fail before hours of training.
    for partition in plan.partitions(0).values():
        plan.network(partition).scoring_key()
        plan.network(partition).shards()
    make_folders(plan.cells, out)

    def find(cell: Cell) -> Result | None:
        return run_cells([cell], plan.cells, workers)[0] if compute else cell.result(plan.cells)

    tuning, trials = search(plan, find) if "tuned-fedavg" in plan.methods else (Tuning(), [])
    dirichlet_tuning, further = (
        search_uneven(plan, find, tuning) if trials and plan.alpha else (None, [])
    )
    planned = list(cells(plan, tuning, dirichlet_tuning))
    if compute:
        run_cells([cell for _, cell in planned], plan.cells, workers)
    finished = [
        # A cell that does not time its own training spends nearly all of its time on it.
        place | {"training_seconds": read_json(cell.path(plan.cells))["seconds"]} | result
        for place, cell in planned
        if (result := cell.result(plan.cells))
    ]
    if not finished:
        raise InvalidInput(
            f"{plan.cells} has no finished cell of these options; drop --report-only"
        )
    summary = {
        "data": Path(plan.data).resolve().name,
        "options": {name: getattr(plan, name) for name in ("clients", "epochs", "rounds")},
        "columns": list(plan.partitions(0)),
        "cells": finished,
        "fedavg_trials": trials + further,
        "fedavg_tuning": asdict(tuning) if trials else None,
        "fedavg_dirichlet_tuning": asdict(dirichlet_tuning) if dirichlet_tuning else None,
    }
    write_json(out / "accuracy.json", summary)
    write_file(out / "accuracy.md", report(summary).encode())
    plot(summary, out / "accuracy.png")
    return read_json(out / "accuracy.json")
