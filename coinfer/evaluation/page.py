"""A report as one HTML page, with no script and nothing to fetch."""

import base64
import io
import re
from collections.abc import Iterator
from html import escape
from importlib.resources import files

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from coinfer.audit.page import html_table
from coinfer.core.arrays import Mask
from coinfer.core.text import printable
from coinfer.datasets.source import Source, Split
from coinfer.evaluation import tables
from coinfer.evaluation.metrics import Reliability, referral_curve, share
from coinfer.evaluation.report import Report, hits
from coinfer.evaluation.survey import Results, Survey
from coinfer.images.decoding import open_image, upright_rgb

_PICTURES, _PICTURE_SIDE = 24, 224
_LARGEST_MATRIX = 40
_BLUE, _ORANGE, _GREY = "#2b8cce", "#d55e00", "#888888"
_STYLE = """
.plots, .mistakes { display: grid; gap: 1rem; }
.plots { grid-template-columns: repeat(auto-fit, minmax(17rem, 1fr)); }
.mistakes { grid-template-columns: repeat(auto-fill, minmax(9rem, 1fr)); }
figure { margin: 0; } figcaption { font-size: 0.85rem; }
svg text { font-size: revert-layer; fill: currentColor !important; }
.mistakes img { width: 100%; aspect-ratio: 1; object-fit: contain; background: var(--line); }
td { white-space: normal; }
.matrix td { text-align: center; }
.matrix .long { writing-mode: sideways-lr; text-align: left; white-space: nowrap; }
.warning { border-left: 4px solid #d55e00; padding-left: 0.75rem; }
"""


def _text(content: object) -> str:
    return escape(printable(str(content)))


def _table(table: tables.Table) -> str:
    def cell(content: object) -> str:
        # An interval may move to a second line, and never breaks at its dash.
        return re.sub(r"(?<=\d)–(?=[\d.]+\)$)", "–\u2060", printable(str(content)))

    return html_table(table.headers, ([cell(c) for c in row] for row in table.rows))


def _matrix(report: Report) -> str:
    classes, matrix = report["confusion"].values()
    if len(classes) > _LARGEST_MATRIX:
        return _table(tables.confusion_pairs(report))

    def cell(row: int, column: int) -> str:
        images = matrix[row][column]
        if not images:
            return "<td>·</td>"
        depth = round(30 + 150 * images / sum(matrix[row]))
        return (
            f'<td style="background:{_BLUE if row == column else _ORANGE}{depth:02x}">{images}</td>'
        )

    long = ' class="long"' * (max(map(len, classes)) > 3)
    header = "".join(f"<th{long}>{_text(label)}</th>" for label in classes)
    body = "".join(
        f"<tr><th>{_text(label)}</th>{''.join(cell(row, c) for c in range(len(classes)))}</tr>"
        for row, label in enumerate(classes)
    )
    return (
        "<p>Each row is a true class, and each column an answer.</p>"
        '<div class="scroll" tabindex="0"><table class="matrix">'
        f"<thead><tr><th></th>{header}</tr></thead>{body}</table></div>"
    )


def _axes(across: str, up: str) -> Axes:
    axes = Figure(figsize=(4, 3.4), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.set_xlim(0, 1.01)
    axes.grid(color=_GREY, alpha=0.25)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return axes


def _figure(axes: Axes, caption: str) -> str:
    text = io.StringIO()
    assert isinstance(axes.figure, Figure)
    with rc_context({"svg.fonttype": "none"}):
        nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        axes.figure.savefig(text, format="svg", transparent=True, metadata=nothing)
    start, _, rest = text.getvalue().partition("<svg ")[2].partition(">")
    # The style sheet sets its size, and Matplotlib's own rules would reach the whole page.
    box, rest = start[start.index("viewBox") :], rest.replace("*{", "svg *{")
    return f'<figure><svg role="img" {box}>{rest}<figcaption>{caption}</figcaption></figure>'


def _reliability(results: Results, right: Mask) -> str:
    bins = Reliability.of(results.probabilities.max(1), right)
    axes = _axes("Probability of the label", "Share that is right")
    axes.set_ylim(-0.02, 1.02)
    axes.plot([0, 1], [0, 1], ":", color=_GREY)
    for images, probability, accuracy in zip(*bins, strict=True):
        if estimate := share(round(accuracy * images), images):
            axes.vlines(probability, estimate.low, estimate.high, _BLUE, alpha=0.35)
    axes.plot(bins.probability, bins.accuracy, "o-", color=_BLUE, markersize=4)
    return _figure(
        axes,
        "<b>Reliability.</b> Probabilities that mean what they say lie on the dotted line. "
        "Each bar is a 95% interval.",
    )


def _referral(results: Results, right: Mask) -> str:
    sure = np.array(results.decisions) == "sure"
    referred, accuracy = referral_curve(results.probabilities.max(1) + sure, right)
    axes = _axes("Share referred to a person", "Accuracy on the rest")
    axes.plot(referred, accuracy, color=_BLUE)
    axes.set_ylim(min(accuracy.min(), 0.95) - 0.01, 1.005)
    caption = "<b>Referral.</b> A person takes the least certain images first."
    if sure.any():
        axes.plot(1 - sure.mean(), right[sure].mean(), "o", color=_ORANGE, clip_on=False)
        caption += " At the dot, all but the <i>sure</i> are referred."
    return _figure(axes, caption)


def _mistakes(report: Report, source: Source, split: Split) -> Iterator[str]:
    worst = report["wrong"][:_PICTURES]
    indices = sorted(image["index"] for image in worst)
    contents = dict(zip(indices, source.encoded(split, np.array(indices, int)), strict=True))
    for image in worst:
        picture, file = upright_rgb(open_image(contents[image["index"]][1])), io.BytesIO()
        picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        # The source's comments and colour profile stay behind.
        picture.info.clear()
        picture.save(file, "JPEG", quality=90)
        encoded = base64.b64encode(file.getvalue()).decode()
        how = f", {image['probability']:.0%}, {image['decision']}" if "decision" in image else ""
        yield (
            f'<figure><img alt="" src="data:image/jpeg;base64,{encoded}">'
            f"<figcaption><b>{_text(image['truth'])}</b> taken for <b>{_text(image['label'])}</b>"
            f'{how}<br><span class="small">{_text(image["file"])}</span></figcaption></figure>'
        )


def render(report: Report, survey: Survey, source: Source, split: Split) -> str:
    parts = [f'<p class="warning">{_text(warning)}</p>' for warning in report["warnings"]]
    parts += [f"<p>{'<br>'.join(map(_text, tables.summary(report)))}</p>"]
    parts += ["<h2>Classes</h2>", _table(tables.class_table(report, whole=True))]
    parts += [
        '<p class="small">Sensitivity is the share of a class that is found, specificity the share '
        "of other images that is not taken for it, and precision the share of its answers that is "
        "right. Coverage is the share whose candidates hold the true class. In brackets are 95% "
        "intervals, which take the images to be independent.</p>"
    ]
    parts += ["<h2>Confusion matrix</h2>", _matrix(report)]
    if results := survey.results():
        right = hits(survey.guesses[report["rule"]], survey.truths)
        plots = _reliability(results, right) + _referral(results, right)
        parts += [f'<h2>When to trust an answer</h2><div class="plots">{plots}</div>']
    if wrong := len(report["wrong"]):
        parts += ['<h2>The worst mistakes</h2><div class="mistakes">']
        parts += [*_mistakes(report, source, split), "</div>"]
        parts += [f"<p><details><summary>All {wrong} wrong images</summary>"]
        parts += [_table(tables.wrong_table(report)), "</details>"]
    parts += ["<h2>Rules</h2>", _table(tables.rule_table(report | {"unavailable": {}}))]
    if report["clients"]:
        parts += ["<h2>Clients</h2>", _table(tables.client_table(report))]
    title = f"Evaluation on {report['images']} images"
    style = files("coinfer.audit").joinpath("page.css").read_text(encoding="utf-8") + _STYLE
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{title}</title><style>{style}</style></head>
<body><main><h1>{title}</h1>{"".join(parts)}
<p class="small">Data: {_text(source.spec)}, {split} split.</p></main></body></html>
"""
