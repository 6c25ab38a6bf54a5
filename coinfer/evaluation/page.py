"""An evaluation's report as one HTML page."""

import io
from functools import partial
from typing import Any

import numpy as np

from coinfer.core.kinds import MULTI_LABEL, SINGLE_LABEL
from coinfer.core.pages import plot_svg, render_page
from coinfer.datasets.source import Source, Split
from coinfer.evaluation import tables
from coinfer.evaluation.findings.page import of_findings
from coinfer.evaluation.plots import draw_referral, draw_reliability
from coinfer.evaluation.report import Report, likeliest_hits
from coinfer.evaluation.survey import Survey
from coinfer.images.decoding import open_image, upright_rgb

_PICTURES, _PICTURE_SIDE = 24, 224


def render(report: Report, survey: Survey, source: Source, split: Split, pictures: bool) -> str:
    template, own = _PAGES[report["kind"]]
    worst = np.sort([image["index"] for image in report["wrong"][: _PICTURES * pictures]]).astype(
        int
    )
    files = zip(worst.tolist(), source.encoded(split, worst), strict=True)
    return render_page(
        template,
        report=report,
        tables=tables,
        unit=survey.unit,
        thumbnails={index: _thumbnail(content) for index, (_, content) in files},
        data=f"{source.spec}, {split} split",
        **own(survey),
    )


def _of_classes(survey: Survey) -> dict[str, Any]:
    plots = {}
    if result := survey.result():
        probability, sure = result.probabilities.max(1), np.array(result.decision_names()) == "sure"
        right = likeliest_hits(result, survey.truths)
        names = "Probability of the label", "Share that is right"
        plots["reliability"] = plot_svg(partial(draw_reliability, probability, right, names))
        plots["referral"] = plot_svg(partial(draw_referral, probability, right, sure))
    return {"plots": plots}


_PAGES = {
    SINGLE_LABEL: ("evaluation/classes.html", _of_classes),
    MULTI_LABEL: ("evaluation/findings/page.html", of_findings),
}
"""For each kind, its template and what gives the values that only this one takes."""


def _thumbnail(content: bytes) -> bytes:
    """A small JPEG of an image file, without its comments and colour profile."""
    picture, file = upright_rgb(open_image(content)), io.BytesIO()
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    picture.info.clear()
    picture.save(file, "JPEG", quality=90)
    return file.getvalue()
