"""A validation's report in words and tables, for the terminal, the dashboard and its page."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from coinfer.core.pages import render_page

Report = dict[str, Any]
_MEASURES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auc": "AUC",
    "accuracy": "Accuracy",
}
_DECISIONS = {
    "sure": "Sure",
    "unsure": "Unsure",
    "unknown": "Unknown",
    "right_when_sure": "Right when sure",
}
_GAINS = ("sensitivity", "specificity", "accuracy")
_SUPPRESSED = "–"


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]


def _cell(figures: Report | None, name: str, sign: str = "") -> str:
    if not figures or figures.get(name) is None:
        return _SUPPRESSED
    value, (low, high) = figures[name], figures[f"{name}_interval"]
    if name == "auc":
        return f"{value:.3f} ({low:.2f} to {high:.2f})"
    return f"{100 * value:{sign}.0f} ({100 * low:{sign}.0f} to {100 * high:{sign}.0f})"


def _count(images: int | None) -> str:
    return _SUPPRESSED if images is None else f"{images:,}"


def _rows(part: Report) -> list[tuple[str, Report]]:
    """Overall, and then each site that gave counts."""
    sites = [(name, row) for name, row in part["sites"].items() if not row["absent"]]
    return [("Overall", part["overall"]), *sites]


def summary(report: Report) -> list[str]:
    overall, normal = report["overall"], report["normal"]
    counted = len(_rows(report)) - 1
    lines = [
        f"{counted} of {len(report['sites'])} sites scored the snapshot {report['snapshot']!r} on "
        f"{'a few' if overall['images'] is None else _count(overall['images'])} held-out images."
    ]
    if normal and None not in (overall["sensitivity"], overall["specificity"]):
        lines.append(
            f"It flags {overall['sensitivity']:.0%} of the images that are not {normal!r}, and "
            f"clears {overall['specificity']:.0%} of those that are."
        )
    if not report["calibration"]:
        lines.append("It has no calibration, so an image counts as flagged by its label.")
    elif never_sure := report["calibration"]["never_sure"]:
        lines.append(f"These classes are never sure: {', '.join(never_sure)}.")
    if normal and report["calibration"]:
        level, aim = report["calibration"]["flag_level"], 1 - report["calibration"]["miss"]
        if not level:
            lines.append("Too few abnormal images stood out to set the flag, so none is cleared.")
        elif level < aim - 0.01:
            lines.append(
                f"With so few abnormal images, the flag can promise to find {level:.0%}, "
                f"and not {100 * aim:g}%."
            )
    if sites := ", ".join(report["too_noisy"]):
        lines.append(
            f"The counts of {sites} were lost in their noise, so the cuts may not hold there."
        )
    return [*lines, *report["notes"]]


def _side_by_side(title: str, part: Report, key: str, names: tuple[str, str]) -> Table:
    rows = []
    for site, row in _rows(part):
        rows += [
            [site, _count(row["images"]), names[0], *(_cell(row, name) for name in _MEASURES)],
            ["", "", names[1], *(_cell(row[key], name) for name in _MEASURES)],
        ]
    return Table(title, ["Site", "Images", "Model", *_MEASURES.values()], rows)


def tables(report: Report) -> Iterator[Table]:
    """All figures but the AUC are in percent, and each has its interval of 95%."""
    name = report["snapshot"]
    yield _side_by_side("The snapshot, and each site's own model", report, "alone", (name, "alone"))
    if report["calibration"]:
        rows = [[site, *(_cell(row, each) for each in _DECISIONS)] for site, row in _rows(report)]
        yield Table("Decisions", ["Site", *_DECISIONS.values()], rows)
    rows = [
        [label, _count(row["images"]), _cell(row, "sensitivity")]
        for label, row in report["classes"].items()
    ]
    yield Table("Each class, as the likeliest", ["Class", "Images, about", "Sensitivity"], rows)
    if comparison := report.get("comparison"):
        other = comparison["snapshot"]
        yield _side_by_side(
            f"Beside {other!r}, on the same patients", comparison, "rival", (name, other)
        )
        gains = [each for each in _GAINS if each in comparison["overall"]["gain"]]
        rows = [
            [site, *(_cell(row["gain"], each, "+") for each in gains)]
            for site, row in _rows(comparison)
        ]
        yield Table(
            f"Points gained over {other!r}", ["Site", *map(_MEASURES.__getitem__, gains)], rows
        )
    yield Table(
        "Who took part", ["Site", "Model", "ε of its model", "Its counts"], list(_sites(report))
    )


def _sites(report: Report) -> Iterator[list[str]]:
    compared = (report.get("comparison") or {}).get("sites", {})
    for name, row in report["sites"].items():
        own, noise = row["epsilon"], row["counts_epsilon"]
        model = "none: exact" if own == "inf" else f"{own:g} for one {row['epsilon_unit']}"
        counts = f"none: {row['absent']}"
        if not row["absent"]:
            counts = "exact" if noise == "inf" else f"of groups, with noise at ε = {noise:g}"
        if absent := compared.get(name, {}).get("absent"):
            counts += f"; none for the comparison: {absent}"
        yield [name, row["model_id"], model, counts]


def page(report: Report) -> str:
    return render_page(
        "evaluation/validation.html", report=report, summary=summary(report), tables=tables(report)
    )
