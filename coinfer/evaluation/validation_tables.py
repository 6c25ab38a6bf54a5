"""A validation's report in words and tables, for the terminal, the dashboard and its page."""

from collections.abc import Iterator

from coinfer.core.kinds import SINGLE_LABEL
from coinfer.core.pages import render_page
from coinfer.evaluation.validation_cells import Report, Table, cell, count, rows_of
from coinfer.evaluation.validation_kinds import VALIDATIONS, Validating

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


def _kind_of(report: Report) -> Validating:
    return VALIDATIONS[report.get("kind", SINGLE_LABEL)]


def summary(report: Report) -> list[str]:
    overall, counted = report["overall"], len(rows_of(report)) - 1
    is_noisy = any(row["counts_epsilon"] not in (None, "inf") for row in report["sites"].values())
    unit = "images, where a site with noise counts a group as one" if is_noisy else "images"
    lines = [
        f"{counted} of {len(report['sites'])} sites scored the snapshot {report['snapshot']!r} on "
        f"{'a few' if overall['images'] is None else count(overall['images'])} held-out {unit}."
    ]
    lines += _kind_of(report).summary(report)
    if sites := ", ".join(report["too_noisy"]):
        lines.append(
            f"Counts from {sites} were lost in their noise, so the cuts may not hold there."
        )
    return [*lines, *report["notes"]]


def _side_by_side(title: str, part: Report, key: str, names: tuple[str, str]) -> Table:
    rows = []
    for site, row in rows_of(part):
        rows += [
            [site, count(row["images"]), names[0], *(cell(row, name) for name in _MEASURES)],
            ["", "", names[1], *(cell(row[key], name) for name in _MEASURES)],
        ]
    return Table(title, ["Site", "Images", "Model", *_MEASURES.values()], rows)


def tables(report: Report) -> Iterator[Table]:
    """All figures but the AUC are in percent, and each has its interval of 95%."""
    name = report["snapshot"]
    yield _side_by_side("The snapshot, and each site's own model", report, "alone", (name, "alone"))
    if report["calibration"]:
        rows = [[site, *(cell(row, each) for each in _DECISIONS)] for site, row in rows_of(report)]
        yield Table("Decisions", ["Site", *_DECISIONS.values()], rows)
    yield from _kind_of(report).tables(report)
    if report.get("cases"):
        yield _cases(report)
    if comparison := report.get("comparison"):
        other = comparison["snapshot"]
        yield _side_by_side(
            f"Beside {other!r}, on the same patients", comparison, "rival", (name, other)
        )
        gains = [each for each in _GAINS if each in comparison["overall"]["gain"]]
        rows = [
            [site, *(cell(row["gain"], each, "+") for each in gains)]
            for site, row in rows_of(comparison)
        ]
        yield Table(
            f"Points gained over {other!r}", ["Site", *map(_MEASURES.__getitem__, gains)], rows
        )
    yield Table(
        "Who took part", ["Site", "Model", "ε of its model", "Its counts"], list(_sites(report))
    )


def _cases(report: Report) -> Table:
    names = {
        name: (_MEASURES | _DECISIONS)[name]
        for name in ("sensitivity", "specificity", "sure", "unknown")
    }
    own = (report["calibration"] or {}).get("cases", ())
    rows = [
        [
            sizes,
            count(row["images"]),
            "their own" if sizes in own else "the images'",
            *(cell(row, name) for name in names),
        ]
        for sizes, row in report["cases"].items()
    ]
    return Table(
        "Cases, with one answer each", ["Images in each", "Cases", "Cuts", *names.values()], rows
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
        _kind_of(report).template, report=report, summary=summary(report), tables=tables(report)
    )
