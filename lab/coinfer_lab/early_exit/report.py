"""The experiment's tables and plots."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from coinfer.core.storage import write_file
from coinfer_lab.cells import Result, write_json
from coinfer_lab.early_exit.analysis import TRIED
from coinfer_lab.plots import COLOURS, figure
from coinfer_lab.tables import markdown_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_VARIANTS = {"plain": ("no exits", "--"), "exits": ("exits", "-")}


def _pair(plain: float | None, exits: float | None, form: str = ".3f") -> str:
    return " → ".join("–" if value is None else format(value, form) for value in (plain, exits))


def _aucs(plain: Result, exits: Result) -> list[str]:
    return [_pair(plain.get(attack), exits.get(attack)) for attack in TRIED]


def _private_table(cells: Sequence[Result], private: Result) -> str:
    (cell,) = (c for c in cells if (c["network"], c["regime"]) == ("cnn", "centralised"))
    exact = cell["rounds"]["exits"][-1] | {"epsilon": math.inf}
    rows = [
        [f"{row['epsilon']:g}", f"{row['accuracy']:.1%}"]
        + [f"{row['auc'][attack]:.3f}" for attack in private["auc"]]
        for row in (exact, private)
    ]
    return markdown_table(["ε", "Accuracy", *private["auc"]], rows)


def _tables(cells: Sequence[Result], private: Sequence[Result]) -> str:
    equal, last, serving = [], [], []
    for cell in cells:
        name, shared = [cell["network"], cell["regime"]], cell["at_shared_accuracy"]
        plain, exits = (cell["rounds"][variant][-1] for variant in _VARIANTS)
        # The 95% interval of an AUC near one half, with as many non-members as members.
        margin = f"±{1.96 / math.sqrt(6 * cell['members']):.3f}"
        aucs = _aucs(shared["plain"], shared["exits"])
        equal.append([*name, f"{cell['shared_accuracy']:.1%}", *aucs, margin])
        accuracies = _pair(plain["accuracy"], exits["accuracy"], ".1%")
        last.append([*name, accuracies, *_aucs(plain["auc"], exits["auc"])])
        serving += [
            [
                cell["network"],
                row["threshold"],
                f"{row['accuracy']:.1%}",
                " / ".join(f"{share:.0%}" for share in row["exit_shares"]),
                *(f"{row['time_saved'][kind]:.0%}" for kind in ("batch", "single")),
                *(f"{row['auc'][attack]:.3f}" for attack in ("loss", "rmia")),
            ]
            for row in cell.get("thresholds", ())
        ]
    header = ["Network", "Training", "Accuracy", *TRIED]
    times = ["Time saved, batch", "Time saved, one image"]
    sections = {
        "AUC at equal accuracy, without exits → with exits": markdown_table(
            [*header, "95% margin"], equal
        ),
        "AUC after the last round, without exits → with exits": markdown_table(header, last),
        "Serving the centralised networks": markdown_table(
            ["Network", "Threshold", "Accuracy", "Share at each exit", *times, "loss", "rmia"],
            serving,
        ),
    }
    for row in private:
        sections["AUC of the centralised CNN with exits, by ε"] = _private_table(cells, row)
    return "\n".join(f"## {title}\n\n{table}\n" for title, table in sections.items())


def _plot(
    path: Path,
    cells: Sequence[Result],
    measure: str,
    x_name: str,
    x_of: Callable[[int, Result], float],
) -> None:
    from matplotlib.lines import Line2D

    def draw(axes: "Axes", cell: Result) -> None:
        for variant, rounds in cell["rounds"].items():
            x = [x_of(number, each) for number, each in enumerate(rounds, 1)]
            for attack, colour in zip(TRIED, COLOURS, strict=False):
                if attack in rounds[0][measure]:
                    y = [each[measure][attack] for each in rounds]
                    axes.plot(x, y, _VARIANTS[variant][1], color=colour, linewidth=1.3)
        axes.axhline(0.5 if measure == "auc" else cell["noise_floor"], color="gray", linestyle=":")
        axes.set_title(f"{cell['network']}, {cell['regime']}, {cell['training_images']:,} images")
        axes.locator_params("x", integer=True, nbins=6)

    columns = len(cells) // 2
    with figure(path, max(6, 3.6 * columns), 6) as drawing:
        grid = drawing.subplots(2, columns, sharey="row", squeeze=False)
        for axes, cell in zip(grid.T.flat, cells, strict=True):
            draw(axes, cell)
            axes.set_xlabel(x_name)
        for row in grid:
            row[0].set_ylabel("AUC" if measure == "auc" else measure)
        keys = [
            Line2D([], [], color=c, label=name) for name, c in zip(TRIED, COLOURS, strict=False)
        ]
        floor = "guessing" if measure == "auc" else "noise floor"
        for name, style in [*_VARIANTS.values(), (floor, ":")]:
            keys.append(Line2D([], [], color="gray", ls=style, label=name))
        drawing.legend(handles=keys, loc="outside upper center", ncols=4 if columns < 3 else 8)


def write_report(summary: Result, out: Path) -> str:
    """Write the JSON, the plots and the tables, and return the tables."""
    cells = summary["cells"]
    write_json(out / "early-exit.json", summary)
    for measure in ("auc", "advantage"):
        _plot(out / f"early-exit-{measure}.png", cells, measure, "round", lambda number, _: number)
    accuracy = "test accuracy (%)"
    _plot(out / "early-exit-accuracy.png", cells, "auc", accuracy, lambda _, r: 100 * r["accuracy"])
    tables = _tables(cells, summary.get("private", ()))
    write_file(out / "early-exit.md", tables.encode())
    return tables
