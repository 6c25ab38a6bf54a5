"""ROC curves on log-log axes, as inline SVG. The low corner is where an attacker is sure."""

import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

_SIDE, _LEFT, _TOP = 300, 62, 12
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")


def roc_plot(
    curves: Mapping[str, Sequence[tuple[float, float]]], decades: int, order: Sequence[str]
) -> str:
    """Each curve is a list of (FPR, TPR). Both axes run from 10^-decades to 1.

    A name's place in `order` decides its colour, so that it is the same in every plot of a page.
    """

    def place(rate: float) -> float:
        return _SIDE * (1 + math.log10(max(rate, 10**-decades)) / decades)

    bottom, right = _TOP + _SIDE, _LEFT + _SIDE
    parts = []
    for power in range(decades + 1):
        rate = 10.0**-power
        x, y, text = _LEFT + place(rate), bottom - place(rate), f"{rate * 100:g}%"
        parts.append(
            f'<path class="grid" d="M{x} {_TOP}V{bottom}M{_LEFT} {y}H{right}"/>'
            f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{text}</text>'
            f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{text}</text>'
        )
    lines = {"guessing": [(0.0, 0.0), (1.0, 1.0)], **curves}
    for row, (name, points) in enumerate(lines.items()):
        number = ["guessing", *order, *curves].index(name)
        colour = _COLOURS[(number - 1) % len(_COLOURS)] if number else "gray"
        dashes = "2 4" if not number else "7 3" if number > len(_COLOURS) else "none"
        pen = f'fill="none" stroke="{colour}" stroke-width="1.8" stroke-dasharray="{dashes}"'
        path = " ".join(
            f"{_LEFT + place(fpr):.1f},{bottom - place(tpr):.1f}"
            for fpr, tpr in _resampled(points, decades)
        )
        y = _TOP + 8 + 19 * row
        parts.append(
            f'<polyline {pen} points="{path}"/><path {pen} d="M{right + 16} {y}h22"/>'
            f'<text x="{right + 44}" y="{y + 4}">{escape(name)}</text>'
        )
    return (
        f'<svg viewBox="0 0 {right + 120} {bottom + 42}" role="img" '
        f'aria-label="ROC curves on log-log axes">{"".join(parts)}'
        f'<text x="{_LEFT + _SIDE / 2}" y="{bottom + 36}" text-anchor="middle">'
        "Other images wrongly accused (FPR)</text>"
        f'<text transform="translate(12 {_TOP + _SIDE / 2}) rotate(-90)" text-anchor="middle">'
        "Training images found (TPR)</text></svg>"
    )


def _resampled(points: Sequence[tuple[float, float]], decades: int) -> list[tuple[float, float]]:
    """Between two thresholds an attacker mixes both: a straight line, which log axes bend."""
    rates = np.geomspace(10.0**-decades, 1, 60)
    false_positives, true_positives = np.array(points).T
    return list(zip(rates, np.interp(rates, false_positives, true_positives), strict=True))
