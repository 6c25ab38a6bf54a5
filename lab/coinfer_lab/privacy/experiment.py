"""The table of accuracy against leakage."""

from collections.abc import Sequence
from functools import partial

from coinfer.learning.settings import Training
from coinfer.privacy.defences import Defence
from coinfer_lab.cells import Cell, Result, run_cells
from coinfer_lab.privacy.scores import score
from coinfer_lab.simulation import Simulation
from coinfer_lab.tables import markdown_table

_CALIBRATED = ("lira", "rmia")
_UNDEFENDED = {"none": Defence()}
_DEFENCES = _UNDEFENDED | {
    "--answer-decimals 2": Defence(answer_decimals=2),
    "--answer-decimals 1": Defence(answer_decimals=1),
    "--answer-top-k 3": Defence(answer_top_k=3),
    "--label-only": Defence(label_only=True),
}


def run_experiment(
    simulation: Simulation, recipes: Sequence[str], with_references: int, workers: int | None
) -> list[Result]:
    """One row for each recipe, and one for each defence on the default recipe."""
    cells = []
    for recipe in recipes:
        network = simulation.with_recipe(recipe)
        defences = _DEFENCES if recipe == Training().recipe else _UNDEFENDED
        key = network.voting_key() | {
            "defences": list(defences),
            "with_references": with_references,
        }
        compute = partial(score, network, defences, with_references)
        cells.append(Cell(f"privacy {recipe}", key, compute, 3, network.tasks(recipe)))
    results = run_cells(cells, simulation.state / "lab" / "cells", workers)
    return [
        {"recipe": recipe, "defence": defence, **figures}
        for recipe, result in zip(recipes, results, strict=True)
        for defence, figures in result.items()
    ]


def _strongest(means: Result, skipped: Sequence[str] = ()) -> str:
    attacks = {name: each for name, each in means["attacks"].items() if name not in skipped}
    if not attacks:
        return "–"
    name = max(attacks, key=lambda name: attacks[name]["auc"])
    return f"{attacks[name]['auc']:.3f} ({name})"


def _surest(means: Result) -> str:
    rates = [each["tpr_at_1_percent"] for each in means["attacks"].values()]
    return "–" if None in rates or not rates else f"{max(rates):.1%}"


def table(rows: Sequence[Result]) -> str:
    header = ["Recipe", "Defence", "Accuracy", "Clients that leak", "Client AUC"]
    header += ["Some clients: AUC without → with references", "TPR at 1% FPR"]
    header += ["Combined answer: AUC"]
    lines = [
        [
            row["recipe"],
            row["defence"],
            f"{row['accuracy']:.1%}",
            f"{row['clients']['verdicts'].count('leaks')} of {len(row['clients']['verdicts'])}",
            _strongest(row["clients"]),
            " → ".join(
                _strongest(row["with_references"], skipped) for skipped in (_CALIBRATED, ())
            ),
            _surest(row["with_references"]),
            f"{_strongest(row['network'])}, {row['network']['verdicts'][0]}",
        ]
        for row in rows
    ]
    return markdown_table(header, lines)
