"""The plot: each method's accuracy on each kind of partition, under its ceiling."""

import statistics
from pathlib import Path

from coinfer_lab.accuracy import rows
from coinfer_lab.cells import Result
from coinfer_lab.plots import COLOURS, figure

# A backbone has seen outside data, so it is never drawn beside a model trained from nothing.
_PANELS = {
    "Trained from nothing": (rows.CEILING, (rows.DEFAULT, rows.TUNED_FEDAVG, rows.PAPER_FEDAVG)),
    "On a frozen public network": (rows.BACKBONE_CEILING, (rows.BACKBONE,)),
}


def plot(summary: Result, path: Path) -> None:
    columns = summary["columns"]
    colours = iter(COLOURS)
    with figure(path, 9.5, 4.4) as drawing:
        shown = list(_PANELS.items())[: 1 + bool(rows.BACKBONE.cells(summary))]
        ratios = [2, 1][: len(shown)]
        (panels,) = drawing.subplots(1, len(shown), sharey=True, squeeze=False, width_ratios=ratios)
        for axes, (title, (ceiling, methods)) in zip(panels, shown, strict=True):
            width = 0.8 / max(2, len(methods))
            for position, row in enumerate(methods):
                offset, colour = (position - (len(methods) - 1) / 2) * width, next(colours)
                scores = {x + offset: row.values(summary, name) for x, name in enumerate(columns)}
                if means := {x: 100 * statistics.mean(v) for x, v in scores.items() if v}:
                    heights, name = list(means.values()), row.title.replace("`", "")
                    bars = axes.bar(list(means), heights, width, color=colour, label=name)
                    axes.bar_label(bars, fmt="%.1f", padding=-14, color="white", fontsize=8)
            for value in ceiling.values(summary, ""):
                name = f"{ceiling.title.replace('`', '')}: {100 * value:.1f}"
                axes.axhline(100 * value, color="black", linestyle="--", linewidth=1, label=name)
            axes.set_xticks(range(len(columns)), [name.replace(" ", "\n") for name in columns])
            axes.set(title=title, ylim=(0, 100), xlim=(-0.6, len(columns) - 0.4))
            axes.grid(False, axis="x")
        panels[0].set_ylabel(f"Test accuracy on {summary['data']}, %")
        if any(axes.get_legend_handles_labels()[0] for axes in panels):
            drawing.legend(loc="outside lower center", ncols=3)
