"""The plot on an anomaly task's page."""

from functools import partial
from typing import Any

from matplotlib.axes import Axes

from coinfer.core.pages import BLUE, plot_svg
from coinfer.evaluation.anomaly import tables
from coinfer.evaluation.anomaly.report import Parts
from coinfer.evaluation.plots import draw_roc, frame_roc
from coinfer.evaluation.survey import Survey


def of_parts(survey: Survey) -> dict[str, Any]:
    """The values of the template."""
    parts = Parts.of(survey)
    has_both = parts.is_bad.any() and not parts.is_bad.all()
    return {"parts": tables, "curve": plot_svg(partial(_draw_curve, parts)) if has_both else ""}


def _draw_curve(parts: Parts, axes: Axes) -> None:
    frame_roc(("Share of the good that is flagged", "Share of the bad that is found"), axes)
    flags = parts.is_flagged if parts.has_flag else None
    draw_roc(parts.is_bad, parts.result.scores, flags, BLUE, axes)
