"""The plots on a multi-label task's page."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from coinfer.core.findings import ABSENT, NOT_KNOWN
from coinfer.core.pages import BLUE, GREY, ORANGE, plot_svg
from coinfer.evaluation.findings import tables
from coinfer.evaluation.findings.answers import Answers
from coinfer.evaluation.metrics import has_auc
from coinfer.evaluation.plots import draw_reliability
from coinfer.evaluation.survey import Survey

_COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e6a400", "#8a6fdf", "#8c6d4f", GREY)


def of_findings(survey: Survey) -> dict[str, Any]:
    """The values of the template. Curves are drawn for the commonest findings."""
    answers = Answers.of(survey)
    marks, plots = answers.scored, {}
    columns = sorted(np.flatnonzero(has_auc(marks)), key=lambda c: -int(np.sum(marks[:, c] > 0)))
    colours = dict(zip(map(int, columns), _COLOURS, strict=False))
    if colours:
        known = (marks != NOT_KNOWN) & has_auc(marks)
        names = "Probability of a finding", "Share that has it"
        draw = partial(draw_reliability, answers.probabilities[known], marks[known] > 0, names)
        plots = {"curves": plot_svg(partial(_draw_curves, answers, colours))}
        plots["reliability"] = plot_svg(draw)
    legend = {answers.space.labels[column]: colour for column, colour in colours.items()}
    return {"findings": tables, "plots": plots, "legend": legend}


def _draw_curves(answers: Answers, colours: dict[int, str], axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for column, colour in colours.items():
        known = answers.marks[:, column] != NOT_KNOWN
        has_it = answers.marks[known, column] > 0
        others, found, _ = roc_curve(has_it, answers.probabilities[known, column])
        axes.plot(others, found, color=colour, linewidth=1.3)
        if answers.has_decisions:
            is_open = answers.codes[known, column] != ABSENT
            point = is_open[~has_it].mean(), is_open[has_it].mean()
            axes.plot(*point, "o", color=colour, markersize=5, clip_on=False)
    axes.set(xlim=(-0.01, 1.01), xlabel="Share of the others that is kept")
    axes.set(ylim=(-0.02, 1.02), ylabel="Share of the finding that is kept")
