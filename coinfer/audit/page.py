"""An audit's report as one HTML page."""

import math
from typing import TYPE_CHECKING

import numpy as np

from coinfer.core.audits import Audit, Findings, Report
from coinfer.core.pages import GREY, plot_svg, render_page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from coinfer.audit.disclosure import Disclosure

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES = ("solid", "dashed", "dashdot")


def render(audit: Audit, report: Report, disclosure: "Disclosure | None" = None) -> str:
    """With a `disclosure`, it is a page to sign."""
    values = {"audit": audit, "report": report, "disclosure": disclosure}
    return render_page("audit/page.html", roc_plot=_roc_plot, **values)


def _roc_plot(findings: Findings, report: Report) -> str:
    """ROC curves on log-log axes. The low corner is where an attacker is sure."""
    lowest = 10.0 ** -max(1, round(math.log10(findings.non_members)))
    # Between two thresholds an attacker mixes both: a straight line, which log axes bend.
    rates = np.geomspace(lowest, 1, 60)
    # An attack keeps its colour in every plot of a page.
    names = list(report.attacks | findings.attacks)

    def draw(axes: "Axes") -> None:
        axes.loglog(rates, rates, ":", color=GREY, label="guessing")
        for name, result in findings.attacks.items():
            false_positives, true_positives = np.array(result.roc).T
            found = np.interp(rates, false_positives, true_positives).clip(lowest)
            lap, colour = divmod(names.index(name), len(_COLOURS))
            dashes = _DASHES[lap % len(_DASHES)]
            axes.plot(rates, found, color=_COLOURS[colour], linestyle=dashes, label=name)
        axes.set(xlim=(lowest, 1), xlabel="Other images wrongly accused (FPR)")
        axes.set(ylim=(0.97 * lowest, 1.03), ylabel="Training images found (TPR)")
        axes.figure.legend(loc="outside lower center", ncols=3)

    return plot_svg(draw, height=3.8 + len(findings.attacks) / 15)
