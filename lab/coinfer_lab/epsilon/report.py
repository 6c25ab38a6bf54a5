"""The experiment's tables and plot."""

from pathlib import Path

import numpy as np

from coinfer_lab.cells import Result, write_json
from coinfer_lab.plots import figure
from coinfer_lab.tables import markdown_table, percent

_REFERENCES = {"accuracy": "50", "without_reference": "None"}


def _tables(summary: Result) -> str:
    sets, epsilons = summary["sets"], summary["epsilons"]
    header = ["Data", "References", *(f"ε = {epsilon}" for epsilon in epsilons)]
    accuracy = [
        [each["name"], title, *map(percent, each[key].values())]
        for each in sets
        for key, title in _REFERENCES.items()
    ]
    others = [[case, *(percent(each["cases"][case]) for each in sets)] for case in sets[0]["cases"]]
    bounds = [
        [f"Shown, with {title}", *(f"{b[row]:.2f}" for b in summary["canaries"]["bounds"].values())]
        for row, title in enumerate(["references", "none"])
    ]
    return "\n\n".join(
        [
            markdown_table(header, accuracy),
            markdown_table(["Sites", *(each["name"] for each in sets)], others),
            markdown_table(["Claimed ε", *epsilons], bounds),
        ]
    )


def _plot(summary: Result, path: Path) -> None:
    finite = [float(epsilon) for epsilon in summary["epsilons"][:-1]]
    places = [*finite, 2.5 * finite[-1]]
    with figure(path, 6, 3.8) as drawing:
        axes = drawing.subplots()
        for each in summary["sets"]:
            draws = 100 * np.array(list(each["accuracy"].values()))
            means, label = draws.mean(1), f"{each['name']}, {each['sites']} sites"
            (line,) = axes.plot(finite, means[:-1], "o-", label=label, markersize=4)
            axes.plot(places[-2:], means[-2:], "o:", color=line.get_color(), markersize=4)
            lacking = 100 * np.mean(list(each["without_reference"].values()), 1)
            axes.plot(finite, lacking[:-1], "--", color=line.get_color(), linewidth=1)
            low, high = draws[:-1].min(1), draws[:-1].max(1)
            axes.fill_between(finite, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set_xscale("log")
        axes.set_xticks(places, [*summary["epsilons"][:-1], "no noise"])
        axes.minorticks_off()
        axes.set(xlabel=f"each site's ε, at δ = {summary['delta']:g}", ylabel="test accuracy (%)")
        axes.legend(title="dashed: no reference images")


def write_report(summary: Result, out: Path) -> str:
    """Write the JSON and the plot, and return the tables."""
    write_json(out / "epsilon.json", summary)
    _plot(summary, out / "epsilon.png")
    return _tables(summary)
