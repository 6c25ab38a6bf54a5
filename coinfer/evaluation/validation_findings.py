"""The figures and words of a validation that only a multi-label task has."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from coinfer.core.findings import ABSENT, FINDING_DECISIONS, PRESENT
from coinfer.decisions.counts import LEAST_COUNT, Sheet
from coinfer.decisions.orders import Standalone
from coinfer.evaluation import counted, validation
from coinfer.evaluation.intervals import Estimate
from coinfer.evaluation.validation import SECOND, Figures, Sites, flat, has_few, images_in
from coinfer.evaluation.validation_cells import Report, Table, cell, count, rows_of

_IS = np.eye(len(FINDING_DECISIONS))
_MEASURES = {"sensitivity": "Sensitivity", "specificity": "Specificity", "auc": "AUC"}


def figures(
    sheets: Mapping[str, Sheet], answers: Standalone, calibrated: tuple[bool, bool]
) -> Figures:
    found = validation.figures(sheets, answers.head.labels, True, calibrated, _details)
    cuts = answers.calibration.cuts if answers.calibration else {}
    return found | {"never_absent": [name for name, cut in cuts.items() if not cut]}


def _details(sites: Sites, labels: Sequence[str]) -> tuple[Figures, Figures]:
    def of_model(row: int) -> Figures:
        by_name = {name: _of_finding(sites, row, column) for column, name in enumerate(labels)}
        return {"findings": {name: own for name, own in by_name.items() if own}}

    return of_model(0), of_model(1)


def _of_finding(sites: Sites, row: int, column: int) -> Figures:
    """Empty if none of these sites labels it. `row` is 0 for the snapshot, and 1 for its rival."""
    (without, having), ranks = (
        [sites.tally(name, row, column, side, label=column) for side in (0, 1)]
        for name in ("findings", "ranks")
    )
    if not (without.images or having.images):
        return {}
    called = sites.tally("findings", row, column, slice(None), PRESENT, label=column)
    estimates = {
        "sensitivity": counted.share(having, 1 - _IS[ABSENT]),
        "specificity": counted.share(without, _IS[ABSENT]),
        "auc": counted.auc(*ranks),
        "present": counted.share(having, _IS[PRESENT]),
        "right_when_present": counted.share(called, SECOND),
    }
    if has_few([without, having]):
        return {"images": None} | flat(**dict.fromkeys(estimates, Estimate()))
    return {"images": images_in(having, LEAST_COUNT)} | flat(**estimates)


def summary(report: Report) -> Iterator[str]:
    overall, calibration = report["overall"], report["calibration"]
    if None not in (overall["sensitivity"], overall["specificity"]):
        yield (
            f"It flags {overall['sensitivity']:.0%} of the images that have a finding, and clears "
            f"{overall['specificity']:.0%} of those that have none."
        )
    if not calibration:
        yield "It has no calibration, so a finding counts as present from a probability of a half."
        return
    if names := ", ".join(report["never_absent"]):
        yield f"Too few patients stood out to rule out {names}, so no image is cleared."
    if names := ", ".join(calibration["never_sure"]):
        yield f"These findings are never called present: {names}."


def tables(report: Report) -> Iterator[Table]:
    name, findings = report["snapshot"], report["overall"]["findings"]
    rows = [
        [finding, count(row["images"]), *(cell(row, each) for each in _MEASURES)]
        for finding, row in findings.items()
    ]
    yield Table("Each finding", ["Finding", "Images, about", *_MEASURES.values()], rows)
    if rows := [
        [finding, cell(row, "present"), cell(row, "right_when_present")]
        for finding, row in findings.items()
        if row["present"] or row["right_when_present"] is not None
    ]:
        yield Table(
            "Findings that it called present",
            ["Finding", "Called present", "Right when present"],
            rows,
        )
    rows = [
        [
            "" if place else site,
            finding,
            *(cell(own, each) for each in _MEASURES),
            cell(row["alone"]["findings"].get(finding), "auc"),
        ]
        for site, row in rows_of(report)[1:]
        for place, (finding, own) in enumerate(row["findings"].items())
    ]
    headers = ["Site", "Finding", *_MEASURES.values(), "AUC alone"]
    yield Table("Each site's findings, beside its own model", headers, rows)
    if comparison := report.get("comparison"):
        other, overall, rows = comparison["snapshot"], comparison["overall"], []
        for finding, own in overall["findings"].items():
            rival = overall["rival"]["findings"].get(finding)
            rows += [
                [finding, name, *(cell(own, each) for each in _MEASURES)],
                ["", other, *(cell(rival, each) for each in _MEASURES)],
            ]
        yield Table(
            f"Each finding beside {other!r}", ["Finding", "Model", *_MEASURES.values()], rows
        )
