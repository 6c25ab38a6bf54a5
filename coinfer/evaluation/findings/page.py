"""The plots on a multi-label task's page."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from coinfer.core.findings import ABSENT, NOT_KNOWN
from coinfer.core.pages import BLUE, GREY, ORANGE, plot_svg
from coinfer.evaluation.findings import tables
from coinfer.evaluation.findings.answers import Answers
from coinfer.evaluation.metrics import has_auc
from coinfer.evaluation.plots import draw_reliability, draw_roc, frame_roc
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
    frame_roc(("Share of the others that is kept", "Share of the finding that is kept"), axes)
    for column, colour in colours.items():
        known = answers.marks[:, column] != NOT_KNOWN
        has_it = answers.marks[known, column] > 0
        is_open = answers.codes[known, column] != ABSENT if answers.has_decisions else None
        draw_roc(has_it, answers.probabilities[known, column], is_open, colour, axes)
