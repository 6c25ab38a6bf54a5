"""A multi-label task's report in words and tables, for the terminal and the page."""

from collections.abc import Iterator
from typing import Any

from coinfer.evaluation import tables
from coinfer.evaluation.report import Report
from coinfer.evaluation.tables import Section, Table, figure, unit_of


def sections(report: Report, details: bool) -> Iterator[Section]:
    """All that the terminal shows."""
    yield from (finding_table(report, details), headline(report), summary(report))
    yield from (site_table(report), [tables.models_line(report)])
    more = f"--details adds intervals and the wrong {unit_of(report)}; --html draws the curves."
    yield wrong_table(report) if details else [more]


def _has_decisions(report: Report) -> bool:
    return "normal" in report


def _number(value: float | None, form: str = ".3f") -> str:
    return "–" if value is None else f"{value:{form}}"


def _of(part: int | None, whole: int | None) -> str:
    return "–" if whole is None else f"{part} of {whole}"


def finding_table(report: Report, intervals: bool) -> Table:
    unit = unit_of(report)

    def called_absent(rates: dict[str, Any], name: str, total: int) -> str:
        if rates[name] is None:
            return "–"
        return f"{round(rates[name] * total)} of {total}, {figure(rates, name, intervals)}"

    def row(name: str, rates: dict[str, Any]) -> list[object]:
        decided = [
            called_absent(rates, "missed", rates[unit]),
            called_absent(rates, "cleared", rates[f"other_{unit}"]),
            _of(rates["wrongly_present"], rates["present"]),
        ]
        ranked = figure(rates, "auc", intervals), _number(rates["calibration_error"])
        is_labelled = rates[unit] or rates[f"other_{unit}"]
        return [
            name,
            rates[unit] if is_labelled else "–",
            *decided * _has_decisions(report),
            *ranked,
        ]

    decided = ["missed", "others called absent", "wrongly present"] * _has_decisions(report)
    return Table(
        ["finding", unit, *decided, "AUC", "calibration error"],
        [row(name, rates) for name, rates in report["per_class"].items()],
    )


def headline(report: Report) -> list[str]:
    """The mean AUC, and what the flag missed and cleared."""
    counts = tables.flag_counts(report, "normal")
    lines = [f"The flag {name} {count}." for name, count in counts.items()]
    if count := report["findings_with_auc"]:
        findings = f"{count} finding{'s' * (count > 1)}"
        lines.insert(0, f"Mean AUC {figure(report, 'mean_auc')}, over {findings}.")
    return lines


def summary(report: Report) -> list[str]:
    lines, unit = [], unit_of(report)
    if measured := [rates for rates in report["per_class"].values() if rates["auc"] is not None]:
        error, chance = (
            sum(rates[name] for rates in measured) / len(measured)
            for name in ("calibration_error", "calibration_error_by_chance")
        )
        lines.append(
            f"Mean calibration error {error:.3f}; on so many {unit}, chance alone gives about "
            f"{chance:.3f}."
        )
    if not _has_decisions(report):
        return [*lines, "There are no decisions before `coinfer calibrate`."]
    shares = (f"{share:.1%} {name}" for name, share in report["decisions"].items() if share)
    return [*lines, f"Of the {unit}, {', '.join(shares)}."]


def site_table(report: Report) -> Table:
    unit = unit_of(report)

    def row(name: str, site: dict[str, Any]) -> list[object]:
        cells = [name, site[unit], figure(site, "mean_auc"), site["findings_with_auc"]]
        if _has_decisions(report):
            cells += [figure(site, "missed"), figure(site, "cleared"), site["findings_missed"]]
            cells.append(_of(site["wrongly_present"], site["present"]))
        return cells

    decided = ["abnormal cleared", "normal cleared", "findings missed", "wrongly present"]
    return Table(
        ["site", unit, "mean AUC", "over findings", *decided * _has_decisions(report)],
        [row(name, site) for name, site in report["sites"].items()],
    )


def wrong_table(report: Report) -> Table:
    return Table(
        [*tables.subject_headers(report), "flag", "true findings", "missed", "wrongly present"],
        [
            [
                *tables.subject_cells(wrong),
                "flagged" if wrong["flagged"] else "clear",
                *(", ".join(wrong[key]) for key in ("findings", "missed", "wrongly_present")),
            ]
            for wrong in report["wrong"]
        ],
    )


def gain_table(gain: Report) -> Table:
    """A site's model against the network."""

    def row(name: str, own: dict[str, Any]) -> list[object]:
        ends = own["gain_interval"]
        interval = "{:+.3f} to {:+.3f}".format(*ends) if ends else "–"
        aucs = _number(own["alone"]), _number(own["network"]), _number(own["gain"], "+.3f")
        return [name, own["images"], *aucs, interval]

    return Table(
        ["finding", "images", "your model's AUC", "the network's", "gain", "95% interval"],
        [
            row("mean of those that both have", gain),
            *(row(*each) for each in gain["classes"].items()),
        ],
    )
