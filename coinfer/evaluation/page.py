"""An evaluation's report as one HTML page."""

import io
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from coinfer.core.arrays import Floats, Mask
from coinfer.core.pages import BLUE, GREY, ORANGE, plot_svg, render_page
from coinfer.datasets.source import Source, Split
from coinfer.evaluation import tables
from coinfer.evaluation.intervals import wilson_interval
from coinfer.evaluation.metrics import Reliability, referral_curve
from coinfer.evaluation.report import Report, likeliest_hits
from coinfer.evaluation.survey import Survey
from coinfer.images.decoding import open_image, upright_rgb

_PICTURES, _PICTURE_SIDE = 24, 224


def render(report: Report, survey: Survey, source: Source, split: Split, pictures: bool) -> str:
    plots = {}
    if result := survey.result():
        probability, sure = result.probabilities.max(1), np.array(result.decision_names()) == "sure"
        right = likeliest_hits(result, survey.truths)
        plots["reliability"] = plot_svg(partial(_draw_reliability, probability, right))
        plots["referral"] = plot_svg(partial(_draw_referral, probability, right, sure))
    worst = np.sort([image["index"] for image in report["wrong"][: _PICTURES * pictures]]).astype(
        int
    )
    files = zip(worst.tolist(), source.encoded(split, worst), strict=True)
    return render_page(
        "evaluation/page.html",
        report=report,
        tables=tables,
        plots=plots,
        thumbnails={index: _thumbnail(content) for index, (_, content) in files},
        data=f"{source.spec}, {split} split",
    )


def _draw_reliability(probability: Floats, right: Mask, axes: Axes) -> None:
    bins = Reliability.of(probability, right)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for images, mean, accuracy in zip(*bins, strict=True):
        low, high = wilson_interval(round(accuracy * images), images)
        axes.vlines(mean, low, high, BLUE, alpha=0.35)
    axes.plot(bins.probability, bins.accuracy, "o-", color=BLUE, markersize=4)
    axes.set(xlim=(0, 1.01), xlabel="Probability of the label")
    axes.set(ylim=(-0.02, 1.02), ylabel="Share that is right")


def _draw_referral(probability: Floats, right: Mask, sure: Mask, axes: Axes) -> None:
    referred, accuracy = referral_curve(probability + sure, right)
    axes.plot(referred, accuracy, color=BLUE)
    if sure.any():
        axes.plot(1 - sure.mean(), right[sure].mean(), "o", color=ORANGE, clip_on=False)
    axes.set(xlim=(0, 1.01), xlabel="Share referred to a person")
    axes.set(ylim=(min(accuracy.min(), 0.95) - 0.01, 1.005), ylabel="Accuracy on the rest")


def _thumbnail(content: bytes) -> bytes:
    """A small JPEG of an image file, without its comments and colour profile."""
    picture, file = upright_rgb(open_image(content)), io.BytesIO()
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    picture.info.clear()
    picture.save(file, "JPEG", quality=90)
    return file.getvalue()
