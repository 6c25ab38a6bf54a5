"""The plots on an evaluation's page."""

from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from coinfer.core.arrays import Floats, Mask
from coinfer.core.pages import BLUE, GREY, ORANGE
from coinfer.evaluation.intervals import wilson_interval
from coinfer.evaluation.metrics import Reliability, referral_curve


def draw_reliability(probability: Floats, right: Mask, names: tuple[str, str], axes: Axes) -> None:
    """`names` are those of the two axes."""
    bins = Reliability.of(probability, right)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for images, mean, accuracy in zip(*bins, strict=True):
        low, high = wilson_interval(round(accuracy * images), images)
        axes.vlines(mean, low, high, BLUE, alpha=0.35)
    axes.plot(bins.probability, bins.accuracy, "o-", color=BLUE, markersize=4)
    axes.set(xlim=(0, 1.01), xlabel=names[0])
    axes.set(ylim=(-0.02, 1.02), ylabel=names[1])


def frame_roc(names: tuple[str, str], axes: Axes) -> None:
    """The axes with these names and the line of chance, for any number of curves."""
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    axes.set(xlim=(-0.01, 1.01), xlabel=names[0])
    axes.set(ylim=(-0.02, 1.02), ylabel=names[1])


def draw_roc(has_it: Mask, scores: Floats, kept: Mask | None, colour: str, axes: Axes) -> None:
    """With a dot for the images that a decision `kept` for a person."""
    others, found, _ = roc_curve(has_it, scores)
    axes.plot(others, found, color=colour, linewidth=1.3)
    if kept is not None:
        point = kept[~has_it].mean(), kept[has_it].mean()
        axes.plot(*point, "o", color=colour, markersize=5, clip_on=False)


def draw_referral(probability: Floats, right: Mask, sure: Mask, axes: Axes) -> None:
    referred, accuracy = referral_curve(probability + sure, right)
    axes.plot(referred, accuracy, color=BLUE)
    if sure.any():
        axes.plot(1 - sure.mean(), right[sure].mean(), "o", color=ORANGE, clip_on=False)
    axes.set(xlim=(0, 1.01), xlabel="Share referred to a person")
    axes.set(ylim=(min(accuracy.min(), 0.95) - 0.01, 1.005), ylabel="Accuracy on the rest")
