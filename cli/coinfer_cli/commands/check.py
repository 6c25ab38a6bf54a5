import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from coinfer.core.findings import NO_FINDING
from coinfer.core.kinds import MULTI_LABEL
from coinfer.core.spec import MAX_INPUT_SIZE
from coinfer.core.storage import write_file
from coinfer.core.text import printable
from coinfer.datasets.catalog import DEFAULT_STATE, import_source
from coinfer.datasets.contact_sheet import contact_sheet
from coinfer.datasets.image_files import ImageFiles
from coinfer.datasets.importers.finding_marks import PREFIX
from coinfer.datasets.inspection import Inspection
from coinfer.datasets.source import SPLITS, Source
from coinfer.datasets.table import Row
from coinfer.errors import InvalidInput
from coinfer_cli.remote import JsonFlag
from coinfer_cli.terminal import print_json, print_table, progress, to_csv

log = logging.getLogger(__name__)

_ENCODERS_SIZE = 140


def command(
    data: Annotated[str, typer.Option(help="Labelled images, in any form that a client takes.")],
    html: Annotated[Path | None, typer.Option(help="Write a contact sheet to this file.")] = None,
    sheet: Annotated[
        Path | None,
        typer.Option(help="Write what was read as a CSV file, to correct and to give as --data."),
    ] = None,
    input_size: Annotated[
        int, typer.Option(min=1, max=MAX_INPUT_SIZE, help="The side at which the model sees them.")
    ] = _ENCODERS_SIZE,
    state: Annotated[Path, typer.Option(help="The folder for downloads.")] = DEFAULT_STATE,
    as_json: JsonFlag = False,
) -> None:
    """Show what a client would train on, and what is doubtful. It trains and sends nothing."""
    source = import_source(data, state)
    if sheet:
        _write_sheet(source, sheet)
    inspection = Inspection(source, input_size)
    with progress("reading") as update:
        inspection.read(input_size, progress=update)
    report = _report(inspection)
    if not any(report["splits"].values()):
        causes = "; ".join(report["warnings"][:3]) or "check its files"
        raise InvalidInput(f"{data!r} has no readable image; {causes}")
    if html:
        write_file(html, contact_sheet(inspection, input_size).encode(errors="replace"))
    if as_json:
        print_json(report)
    else:
        _show(report, html)


def _write_sheet(source: Source, path: Path) -> None:
    """Before the table is judged, since a person corrects it where it cannot be used."""
    if not isinstance(source, ImageFiles):
        raise InvalidInput("--sheet lists image files, and this data holds its images inside")
    if path.suffix.lower() != ".csv" or path.exists():
        raise InvalidInput(f"--sheet takes a new file that ends in .csv, not {str(path)!r}")
    folder = path.resolve().parent
    findings = source.table.classes if source.options.kind == MULTI_LABEL else []

    def labels(row: Row) -> Sequence[object]:
        return (row.marks or [""] * len(findings)) if findings else [row.label]

    rows = [
        (os.path.relpath(row.file, folder), *labels(row), row.group, row.site, row.split)
        for row in source.table.rows
    ]
    names = [PREFIX + name for name in findings] or ["label"]
    write_file(path, to_csv([("file", *names, "group", "site", "split"), *rows]))
    log.info("wrote %d rows to %s; correct it, and give it as --data", len(rows), path)


def _report(inspection: Inspection) -> dict[str, Any]:
    counts = {split: inspection.counts(split) for split in SPLITS}
    report = {
        "importers": inspection.source.table.importers,
        "classes": counts["train"],
        "test_classes": counts["test"],
        "splits": {split: inspection.images(split) for split in SPLITS},
        "groups": {split: len(inspection.groups(split)) for split in SPLITS},
        "sites": inspection.sites(),
        "columns": inspection.source.table.columns,
        "depths": {depth: len(names) for depth, names in inspection.depths.items()},
        "skipped": [skipped._asdict() for skipped in inspection.skipped],
        "copies": {
            kind: [[seen.name for seen in same] for same in sets]
            for kind, sets in inspection.copies().items()
        },
        "warnings": inspection.warnings(),
    }
    if inspection.has_findings:
        report["no_finding"] = {
            split: len(inspection.members(split)[NO_FINDING]) for split in SPLITS
        }
        report["unknown"] = {split: inspection.unknown(split) for split in SPLITS}
    return report


def _show_counts(report: dict[str, Any]) -> None:
    unknown = {split: own for split, own in report.get("unknown", {}).items() if any(own.values())}
    rows: list[tuple[object, ...]] = [
        (name, count, report["test_classes"][name], *(own[name] for own in unknown.values()))
        for name, count in report["classes"].items()
    ]
    rows.append(("", "", ""))
    if has_findings := "no_finding" in report:
        rows.append((NO_FINDING, *report["no_finding"].values()))
    rows.append(("all images", *report["splits"].values()))
    rows += [("groups", *report["groups"].values())] * any(report["groups"].values())
    headers = [*SPLITS, *(f"unknown in {split}" for split in unknown)]
    print_table(["finding" if has_findings else "class", *headers], rows)


def _show(report: dict[str, Any], html: Path | None) -> None:
    _show_counts(report)
    lines = [f"read by the importer: {', '.join(report['importers'])}"] + [
        f"columns of {sheet}: " + ", ".join(f"{role} {name!r}" for role, name in roles.items())
        for sheet, roles in report["columns"].items()
    ]
    for key in ("sites", "depths"):
        counts = ", ".join(f"{name or 'none'} ({count})" for name, count in report[key].items())
        lines += [f"{key}: {counts}"] * bool(counts)
    lines += ["", *([f"warning: {text}" for text in report["warnings"]] or ["no warnings"])]
    if report["skipped"] or any(report["copies"].values()):
        lines.append("--json lists every skipped file and copy.")
    lines += [f"The contact sheet is {html}."] * bool(html)
    print("", *map(printable, lines), sep="\n")
