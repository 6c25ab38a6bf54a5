"""The experiment's plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from coinfer_lab.plots import figure
from coinfer_lab.shards.methods import BEST_CLIENT
from coinfer_lab.shards.scores import Scores

_BASELINE = "plain, average"
_LEADERS = ("plain, learned", "attack-class, softmax", "ensemble, entropy", "FedAvg")
_MOST_TICKS = 30


def plot_accuracy(scores: Scores, path: Path) -> None:
    """Three panels as in the paper, each with the baseline. Bars are one deviation over seeds."""
    rest = [row for row in scores.rows if row != _BASELINE and BEST_CLIENT not in row]
    groups = {
        "Attack confidence": [row for row in rest if row.startswith("attack")],
        "Ensembles and entropy": [
            row for row in rest if row.startswith(("ensemble", "adversarial", "plain, entropy"))
        ],
    }
    shown = {row for rows in groups.values() for row in rows}
    groups["Against FedAvg"] = [row for row in rest if row in _LEADERS or row not in shown]
    groups = {title: rows for title, rows in groups.items() if rows}
    with figure(path, 0.5 + 3.5 * len(groups), 4.6) as drawing:
        panels = drawing.subplots(1, len(groups), sharey=True, squeeze=False)[0]
        for panel, (title, rows) in zip(panels, groups.items(), strict=True):
            rows = [_BASELINE, *rows] if _BASELINE in scores.rows else rows
            for position, row in enumerate(rows):
                values = {k: 100 * np.array(scores.values(row, k)) for k in scores.shards}
                values = {k: seeds for k, seeds in values.items() if len(seeds)}
                panel.errorbar(
                    # Set slightly apart, so that the bars do not hide each other.
                    np.array(list(values)) + 0.07 * (position - (len(rows) - 1) / 2),
                    [seeds.mean() for seeds in values.values()],
                    [seeds.std(ddof=1) if len(seeds) > 1 else np.nan for seeds in values.values()],
                    label=row,
                    marker="o",
                    markersize=4,
                    **({"color": "grey", "linestyle": "--"} if row == _BASELINE else {}),
                )
            panel.set(title=title, xlabel="K (shards a client)", xticks=scores.shards)
            panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16))
        panels[0].set_ylabel("Test accuracy (%)")


def plot_classes(
    counts: Mapping[int, Sequence[Sequence[int]]], labels: Sequence[str], path: Path
) -> None:
    """`counts` has [clients, classes] for each K."""
    most = max(np.max(table) for table in counts.values())
    with figure(path, 2 + 3 * len(counts), 3.2) as drawing:
        panels = drawing.subplots(1, len(counts), sharey=True, squeeze=False)[0]
        for panel, (shards, table) in zip(panels, counts.items(), strict=True):
            image = panel.imshow(np.transpose(table), "Blues", vmin=0, vmax=most, aspect="auto")
            panel.set(title=f"K = {shards}", xlabel="Client")
            panel.grid(visible=False)
            if len(table) <= _MOST_TICKS:
                panel.set_xticks(range(len(table)))
        if len(labels) <= _MOST_TICKS:
            panels[0].set_yticks(range(len(labels)), [label[:24] for label in labels])
        drawing.colorbar(image, ax=panels, label="Training images")
