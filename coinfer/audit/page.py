"""A report as one HTML page, with no script and nothing to fetch."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from coinfer.audit.roc_plot import roc_plot
from coinfer.core.audits import AttackResult, Audit, Findings, Report

_OWN_WORD = (
    "<p><b>This is the site's own word.</b> It ran the audit at home, on images that nobody else "
    "has seen, so the auditor could not check these figures.</p>"
)


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line(row, "td") for row in rows)
    return f'<div class="scroll" tabindex="0"><table>{line(header, "th")}{body}</table></div>'


def _list(title: str, items: Sequence[str]) -> str:
    lines = "".join(f"<li>{escape(item)}</li>" for item in items)
    return f"<h2>{title}</h2><ul>{lines}</ul>" if items else ""


def _auc(value: float, interval: tuple[float, float]) -> str:
    return f"{value:.3f} ({interval[0]:.2f} to {interval[1]:.2f})"


def _badge(findings: Findings) -> str:
    return f'<span class="verdict {findings.verdict.split()[0]}">{findings.verdict}</span>'


def _attack_row(name: str, result: AttackResult) -> list[str]:
    return [
        name,
        "yes" if result.significant else "no",
        _auc(result.auc, result.auc_interval),
        f"{result.advantage:.3f}",
        *(f"{rate:.1%}" for rate in result.tpr_at_fpr.values()),
        f"{result.epsilon:.2f}",
    ]


def _findings(findings: Findings, report: Report) -> str:
    if not findings.strongest:
        return "<p>There were too few images to run an attack.</p>"
    best = findings.attacks[findings.strongest]
    rates = [f"TPR at {float(rate) * 100:g}% FPR" for rate in best.tpr_at_fpr]
    header = ["Attack", "Beyond chance", "AUC (95% interval)", "Advantage", *rates, "ε at least"]
    curves = {name: result.roc for name, result in findings.attacks.items()}
    decades = max(1, round(math.log10(findings.non_members)))
    refits = f", on {report.folds} refits" * (report.folds > 0 and findings is report)
    return (
        html_table(header, (_attack_row(*attack) for attack in findings.attacks.items()))
        + f'<p class="small">{findings.members} training images against {findings.non_members} '
        f"held-out images of the same classes{refits}. Noise floor of the advantage: "
        f"{best.noise_floor:.3f}.</p>" + roc_plot(curves, decades, [*report.attacks])
    )


def _classes(report: Report) -> str:
    if not report.classes:
        return ""
    rows = ([c.label, str(c.members), _auc(c.auc, c.auc_interval)] for c in report.classes)
    return (
        f"<h2>Most exposed classes</h2><p>By the attack '{escape(report.strongest or '')}'. "
        "An interval that includes 0.5 may be chance.</p>"
        + html_table(["Class", "Images a side", "AUC (95% interval)"], rows)
    )


def _outside(report: Report) -> str:
    text = ""
    if report.network:
        text += (
            f"<h2>What an outsider sees {_badge(report.network)}</h2><p>The same images, judged "
            f"by the network's combined answer.</p>{_findings(report.network, report)}"
        )
    if exposure := report.class_exposure:
        text += (
            f"<h2>Which classes it holds</h2><p>Its answers tell the {exposure.held} classes that "
            f"it holds from the {exposure.lacking} that it lacks with AUC "
            f"{_auc(exposure.auc, exposure.auc_interval)}. This is about classes, not single "
            "images, and is no part of the verdict.</p>"
        )
    return text


def render(audit: Audit, report: Report) -> str:
    subject = escape("the network" if report.client is None else report.client)
    answers = "The combined answer" if report.client is None else "The client's own answers"
    answers += " and moment" * ("moment" in report.attacks)
    models = escape(", ".join(f"{name} ({model})" for name, model in report.models.items()))
    stale = audit.stale and f"<p><b>This verdict is stale:</b> {escape(audit.stale)}.</p>"
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>Audit of {subject}</title><style>{style}</style></head>
<body><main><h1>Audit of {subject} {_badge(report)}</h1>
<p class="summary">{escape(report.summary)}</p>{_OWN_WORD * report.self_reported}{stale}
{_list("What to do next", report.advice)}{_list("Not measured", report.notes)}
<h2>{answers}</h2>{_findings(report, report)}{_classes(report)}{_outside(report)}
<h2>How to read this</h2>
<p>An attack gives each image a score for "was in the training set". <b>AUC</b> is how often a
training image scores above another; 0.5 is guessing. <b>TPR at FPR</b> is the share of training
images that it finds while it wrongly accuses that share of the others. <b>Advantage</b> is the
largest gap between the two, and pure noise stays below its floor 19 times in 20. <b>ε</b> is what
differential privacy would have to admit at least; 0 proves nothing. A model with no leak is called
leaking in at most {report.level * 100:g}% of audits, all attacks together.</p>
<p class="small">Audit {escape(audit.id)}, {audit.created:%Y-%m-%d %H:%M} UTC, with
{report.references} reference models. Judged: {models}.</p></main></body></html>
"""
