"""An anomaly task's report in words and tables, for the terminal and the page."""

from collections.abc import Iterator
from typing import Any

from coinfer.evaluation import tables
from coinfer.evaluation.report import Report
from coinfer.evaluation.tables import Section, Table, figure, unit_of


def sections(report: Report, details: bool) -> Iterator[Section]:
    """All that the terminal shows."""
    yield from (headline(report), summary(report), defect_table(report, details))
    yield from (site_table(report, details), [tables.models_line(report)])
    more = f"--details adds intervals and the wrong {unit_of(report)}; --html makes a page."
    yield wrong_table(report) if details else [more]


def _count(
    figures: dict[str, Any], name: str, total: int, interval: bool = True, of: str = ""
) -> str:
    if figures[name] is None:
        return "–"
    return f"{round(figures[name] * total)} of {total}{of}, {figure(figures, name, interval)}"


def headline(report: Report) -> list[str]:
    """The bad parts that were missed, and the good ones that were flagged."""
    if report["calibration"] == "none":
        return ["There is no threshold before `coinfer calibrate`, so everything is flagged."]
    unit, lines = unit_of(report), []
    if bad := report[f"abnormal_{unit}"]:
        lines.append(f"Missed: {_count(report, 'missed', bad, of=f' bad {unit}')}.")
    if good := report[f"normal_{unit}"]:
        lines.append(f"False alarms: {_count(report, 'false_alarms', good, of=f' good {unit}')}.")
    return lines


def summary(report: Report) -> list[str]:
    unit, lines = unit_of(report), []
    if report["auc"] is None:
        lacking = "good" if report[f"abnormal_{unit}"] else "bad"
        lines.append(f"None of these {unit} is {lacking}, so there is no AUC.")
    else:
        lines.append(
            f"AUC {figure(report, 'auc')}. At 10% false alarms, "
            f"{report['found_at_10_percent']:.1%} of the bad {unit} would be found."
        )
    if report["threshold"] is not None:
        lines.append(f"The threshold for one image is {report['threshold']:.3f}.")
    if report["masks"]:
        peaks = _count(report, "peak_on_defect", report["masks"], of=f" {unit} with a mask")
        lines.append(f"The map peaks on the defect in {peaks}.")
    if report["pixel_auc"] is not None:
        lines[-1] += f" Pixel AUC {report['pixel_auc']:.3f}."
    return lines


def _without_blank_columns(headers: list[str], rows: list[list[object]]) -> Table:
    kept = [n for n in range(len(headers)) if not n or any(row[n] != "–" for row in rows)]
    return Table([headers[n] for n in kept], [[row[n] for n in kept] for row in rows])


def defect_table(report: Report, intervals: bool) -> Table:
    unit = unit_of(report)
    rows = [
        [
            name,
            own[unit],
            _count(own, "missed", own[unit], intervals),
            figure(own, "auc", intervals),
            _count(own, "peak_on_defect", own["masks"], intervals),
        ]
        for name, own in report["per_class"].items()
    ]
    headers = ["defect", unit, "missed", "AUC against good", "peak on the defect"]
    return _without_blank_columns(headers, rows)


def site_table(report: Report, intervals: bool) -> Table:
    unit = unit_of(report)
    rows = [
        [
            name,
            own[unit],
            _count(own, "missed", own[f"abnormal_{unit}"], intervals),
            _count(own, "false_alarms", own[f"normal_{unit}"], intervals),
            figure(own, "auc", intervals),
        ]
        for name, own in report["sites"].items()
    ]
    return _without_blank_columns(["site", unit, "missed", "false alarms", "AUC"], rows)


def wrong_table(report: Report) -> Table:
    return Table(
        [*tables.subject_headers(report), "mistake", "true class", "anomaly"],
        [
            [
                *tables.subject_cells(wrong),
                "false alarm" if wrong["flagged"] else "missed",
                wrong["truth"],
                f"{wrong['anomaly']:.3f}",
            ]
            for wrong in report["wrong"]
        ],
    )
