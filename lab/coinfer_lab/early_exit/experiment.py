"""Every network with and without exits, in both regimes, attacked after every round."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import get_args

from coinfer.audit.metrics import noise_floor
from coinfer.models.manifest import read_manifest
from coinfer_lab.cells import Cell, Result, run_cells
from coinfer_lab.early_exit.analysis import attack_round, auc_on_reaching, shared_accuracy
from coinfer_lab.early_exit.plan import Regime, Run, Scale
from coinfer_lab.early_exit.runs import Runs
from coinfer_lab.early_exit.serving import time_saved
from coinfer_lab.pool import Progress, Task

_THRESHOLDS = (0.5, 0.8, 0.95)
_TIMED_IMAGES = 256
_MOST_PRIVATE_EPOCHS = 8


def _reference(run: Run) -> Run:
    return replace(run, regime="centralised", reference=True)


def _compare(runs: Runs, plain: Run, threshold: float, progress: Progress) -> Result:
    """One network in one regime. `plain` is its run without exits."""
    exits = replace(plain, exits=True)
    curves = {}
    for name, run in (("plain", plain), ("exits", exits)):
        history, reference = runs.history(run), runs.history(_reference(run))
        curves[name] = [attack_round(history, reference, n, threshold) for n in range(run.rounds)]
        progress(len(curves) / 3)
    accuracy, probed = shared_accuracy(*curves.values()), int(history.is_member.sum())
    result = {
        "network": plain.network,
        "regime": plain.regime,
        "training_images": sum(read_manifest(runs.model(plain)).counts),
        "members": probed,
        "noise_floor": round(noise_floor(probed, probed), 4),
        "shared_accuracy": accuracy,
        "at_shared_accuracy": {
            n: auc_on_reaching(rounds, accuracy) for n, rounds in curves.items()
        },
        "rounds": curves,
    }
    if plain.regime == "centralised":
        pixels = runs.test_images(_TIMED_IMAGES)
        result["thresholds"] = [
            {
                "threshold": each,
                **attack_round(history, reference, -1, each),
                "time_saved": time_saved(runs.model(exits), runs.model(plain), pixels, each),
            }
            for each in sorted({*_THRESHOLDS, threshold})
        ]
    return result


def _private(runs: Runs, run: Run, threshold: float, progress: Progress) -> Result:
    """With no reference model, which would take as long again."""
    runs.model(run, progress)
    last = attack_round(runs.history(run), None, -1, threshold)
    return {"network": run.network, "epsilon": run.epsilon, "epochs": run.rounds, **last}


def private_cell(
    runs: Runs, scale: Scale, exit_weight: float, threshold: float, seed: int, epsilon: float
) -> Cell:
    """The CNN with exits under differential privacy."""
    scale = replace(scale, epochs=min(scale.epochs, _MOST_PRIVATE_EPOCHS))
    run = Run("cnn", True, "centralised", scale, exit_weight, seed, epsilon=epsilon)
    key = {"run": runs.key(run), "epsilon": epsilon, "threshold": threshold}
    return Cell("early-exit cnn private", key, partial(_private, runs, run, threshold), run.rounds)


def run_experiment(
    runs: Runs,
    scales: Mapping[str, Scale],
    exit_weight: float,
    threshold: float,
    seed: int,
    workers: int | None,
    epsilon: float = math.inf,
) -> Result:
    cells = []
    for network, scale in scales.items():
        for regime in get_args(Regime):
            plain = Run(network, False, regime, scale, exit_weight, seed)
            pair = [plain, replace(plain, exits=True)]
            needed = [*pair, *map(_reference, pair)]
            cell = Cell(
                f"early-exit {network} {regime}",
                {"runs": list(map(runs.key, needed)), "threshold": threshold},
                partial(_compare, runs, plain, threshold),
                prepare=[Task(run.name, partial(runs.model, run), run.rounds) for run in needed],
            )
            cells.append(cell)
    compared = len(cells)
    if "cnn" in scales and math.isfinite(epsilon):
        cells.append(private_cell(runs, scales["cnn"], exit_weight, threshold, seed, epsilon))
    results = run_cells(cells, runs.state / "lab" / "cells", workers)
    settings = {"exit_weight": exit_weight, "threshold": threshold, "seed": seed}
    return settings | {"cells": results[:compared], "private": results[compared:]}
