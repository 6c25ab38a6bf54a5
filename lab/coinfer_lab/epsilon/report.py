"""The experiment's tables and plot."""

from pathlib import Path

import numpy as np

from coinfer_lab.cells import Result, write_json
from coinfer_lab.plots import figure
from coinfer_lab.tables import markdown_table, percent


def _tables(summary: Result) -> str:
    sets, epsilons = summary["sets"], summary["epsilons"]
    header = ["Data", "Sites", *(f"ε = {epsilon}" for epsilon in epsilons)]
    accuracy = [
        [each["name"], each["sites"], *map(percent, each["accuracy"].values())] for each in sets
    ]
    others = [[case, *(percent(each["cases"][case]) for each in sets)] for case in sets[0]["cases"]]
    bounds = [f"{summary['canaries']['bounds'][epsilon]:.2f}" for epsilon in epsilons]
    return "\n\n".join(
        [
            markdown_table(header, accuracy),
            markdown_table(["Sites", *(each["name"] for each in sets)], others),
            markdown_table(["Claimed ε", *epsilons], [["Shown by canaries", *bounds]]),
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
            low, high = draws[:-1].min(1), draws[:-1].max(1)
            axes.fill_between(finite, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set_xscale("log")
        axes.set_xticks(places, [*summary["epsilons"][:-1], "no noise"])
        axes.minorticks_off()
        axes.set(xlabel=f"each site's ε, at δ = {summary['delta']:g}", ylabel="test accuracy (%)")
        axes.legend()


def write_report(summary: Result, out: Path) -> str:
    """Write the JSON and the plot, and return the tables."""
    write_json(out / "epsilon.json", summary)
    _plot(summary, out / "epsilon.png")
    return _tables(summary)
