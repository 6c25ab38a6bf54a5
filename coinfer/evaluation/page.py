"""An evaluation's report as one HTML page."""

import io
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.core.kinds import ANOMALY, MULTI_LABEL, SINGLE_LABEL
from coinfer.core.pages import plot_svg, render_page
from coinfer.datasets.source import Source, Split
from coinfer.evaluation import tables
from coinfer.evaluation.anomaly.page import of_parts
from coinfer.evaluation.findings.page import of_findings
from coinfer.evaluation.plots import draw_referral, draw_reliability
from coinfer.evaluation.report import Report, likeliest_hits
from coinfer.evaluation.survey import Survey
from coinfer.images.decoding import open_image, upright_rgb
from coinfer.images.heatmaps import with_heatmap

_PICTURES, _PICTURE_SIDE = 24, 224


def render(report: Report, survey: Survey, source: Source, split: Split, pictures: bool) -> str:
    template, own = _PAGES[report["kind"]]
    maps = dict(zip(survey.indices, survey.maps, strict=False))
    wrong = _by_turns(report["wrong"]) if maps else report["wrong"]
    worst = np.sort([image["index"] for image in wrong[: _PICTURES * pictures]]).astype(int)
    files = zip(worst.tolist(), source.encoded(split, worst), strict=True)
    return render_page(
        template,
        report=report,
        tables=tables,
        unit=survey.unit,
        thumbnails={index: _thumbnail(content, maps.get(index)) for index, (_, content) in files},
        data=f"{source.spec}, {split} split",
        **own(survey),
    )


def _by_turns(wrong: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A miss, a false alarm, and so on, so that neither sort crowds out the other."""
    sorts = ([each for each in wrong if each["flagged"] == flag] for flag in (False, True))
    return [each for pair in zip_longest(*sorts) for each in pair if each]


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
    ANOMALY: ("evaluation/anomaly/page.html", of_parts),
}
"""For each kind, its template and what gives the values that only this one takes."""


def _thumbnail(content: bytes, heat: Floats | None) -> bytes:
    """A small JPEG of an image file, without its comments and colour profile."""
    picture, file = upright_rgb(open_image(content)), io.BytesIO()
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    if heat is not None:
        picture = with_heatmap(picture, heat)
    picture.info.clear()
    picture.save(file, "JPEG", quality=90)
    return file.getvalue()
