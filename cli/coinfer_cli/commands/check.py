import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from coinfer.core.findings import NO_FINDING
from coinfer.core.kinds import ANOMALY, MULTI_LABEL
from coinfer.core.spec import MAX_RESOLUTION
from coinfer.core.storage import write_file
from coinfer.core.text import printable
from coinfer.datasets.catalog import DEFAULT_STATE, import_source
from coinfer.datasets.contact_sheet import contact_sheet
from coinfer.datasets.image_files import ImageFiles
from coinfer.datasets.importers.finding_marks import PREFIX
from coinfer.datasets.inspection import THUMBNAIL_SIZE, Inspection
from coinfer.datasets.source import SPLITS, Source
from coinfer.datasets.table import Row
from coinfer.errors import CoinferError, InvalidInput
from coinfer.learning.banks import oddest_good_images
from coinfer.models.encoder_folder import EncoderFolder, find_encoder
from coinfer_cli.patch_encoder import patch_encoder, usual_tiles
from coinfer_cli.remote import JsonFlag
from coinfer_cli.terminal import print_json, print_table, progress, to_csv

log = logging.getLogger(__name__)

_ENCODERS_SIZE = 140
_LEAST_RESOLUTION = 32
_MOST_ODD = 10


def command(
    data: Annotated[str, typer.Option(help="Labelled images, in any form that a client takes.")],
    html: Annotated[Path | None, typer.Option(help="Write a contact sheet to this file.")] = None,
    sheet: Annotated[
        Path | None,
        typer.Option(help="Write what was read as a CSV file, to correct and to give as --data."),
    ] = None,
    input_size: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_RESOLUTION,
            help=f"The side at which the model sees them: by default {_ENCODERS_SIZE}, as for "
            "ridge, or the encoder's. For --kind anomaly, the short side.",
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            help="The folder of the task's encoder. For --kind anomaly, by default one in "
            "--state, or else the default one, which is downloaded and made there."
        ),
    ] = None,
    state: Annotated[
        Path, typer.Option(help="The folder for downloads and encoders.")
    ] = DEFAULT_STATE,
    as_json: JsonFlag = False,
) -> None:
    """Show what a client would train on, and what is doubtful. It trains and sends nothing."""
    source = import_source(data, state)
    if sheet:
        _write_sheet(source, sheet)
    has_parts = source.options.kind == ANOMALY
    given = _given_encoder(encoder, state, has_parts, input_size) if encoder else None
    if has_parts and input_size and input_size < _LEAST_RESOLUTION:
        raise InvalidInput(f"--input-size is at least {_LEAST_RESOLUTION} for --kind anomaly")
    if has_parts:
        source.is_good("train")  # Data with no good class is refused before it is read.
    size = given.manifest.input_size if given else input_size or _ENCODERS_SIZE
    inspection = Inspection(source, given.spec if given else size)
    with progress("reading") as update:
        inspection.read(THUMBNAIL_SIZE if has_parts else size, progress=update)
    if not any(map(inspection.images, SPLITS)):
        causes = "; ".join(inspection.warnings()[:3]) or "check its files"
        raise InvalidInput(f"{data!r} has no readable image; {causes}")
    parts = _check_parts(inspection, given, state, input_size) if has_parts else {}
    report = {"input_size": size} | _report(inspection) | parts
    if html:
        oddest = [(each["name"], each["distance"]) for each in parts.get("oddest") or ()]
        page = contact_sheet(inspection, report["input_size"], oddest)
        write_file(html, page.encode(errors="replace"))
    if as_json:
        print_json(report)
    else:
        _show(report, html)


def _given_encoder(name: str, state: Path, has_parts: bool, size: int | None) -> EncoderFolder:
    encoder = find_encoder(name, state / "encoders")
    if size:
        raise InvalidInput("an encoder has its own size; drop --input-size or --encoder")
    if has_parts and not encoder.manifest.tiling:
        raise InvalidInput(
            f"{name!r} encodes whole images; make an encoder with `coinfer encoder --kind anomaly`"
        )
    if encoder.manifest.tiling and not has_parts:
        raise InvalidInput(f"{name!r} encodes patches; give --kind anomaly, or another --encoder")
    return encoder


def _check_parts(
    inspection: Inspection, encoder: EncoderFolder | None, state: Path, resolution: int | None
) -> dict[str, Any]:
    """The report's fields for parts. Without an encoder, only `oddest` is missing."""
    inspection.read_masks()
    good = {split: inspection.good_images(split) for split in SPLITS}
    oddest = None
    try:
        if good["train"] > 1:
            encoder = encoder or patch_encoder(state, resolution)
            with progress("comparing the good images") as update:
                ranked = oddest_good_images(inspection.source, encoder, lambda n: update(n, ""))
            oddest = [each._asdict() for each in ranked[:_MOST_ODD]]
    except CoinferError as error:
        advice = (
            ""
            if encoder
            else ". Or give a folder from `coinfer encoder --kind anomaly` as --encoder"
        )
        inspection.notes.append(f"the oddest good images were not looked for: {error}{advice}")
    inspection.sight = sight = encoder.spec if encoder else usual_tiles(resolution)
    assert sight.tiling
    return {
        "input_size": sight.tiling.resolution,
        "good_classes": inspection.source.good_labels,
        "good": good,
        "bad": {split: inspection.images(split) - good[split] for split in SPLITS},
        "masks": inspection.masks,
        "encoder": encoder and str(encoder.path),
        "oddest": oddest,
    }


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
    counted = {"good": "good parts", "bad": "bad parts", "masks": "with a mask"}
    rows += [(name, *report[key].values()) for key, name in counted.items() if key in report]
    rows.append(("all images", *report["splits"].values()))
    rows += [("groups", *report["groups"].values())] * any(report["groups"].values())
    headers = [*SPLITS, *(f"unknown in {split}" for split in unknown)]
    print_table(["finding" if has_findings else "class", *headers], rows)


def _show(report: dict[str, Any], html: Path | None) -> None:
    _show_counts(report)
    if oddest := report.get("oddest"):
        print()
        rows = [(each["name"], f"{each['distance']:.2f}") for each in oddest]
        print_table(["oddest good images", "distance"], rows)
        print("Take out any that shows a defect, or its like will pass at every site.")
    lines = [f"read by the importer: {', '.join(report['importers'])}"] + [
        f"columns of {sheet}: " + ", ".join(f"{role} {name!r}" for role, name in roles.items())
        for sheet, roles in report["columns"].items()
    ]
    if "good" in report:
        lines.append(f"good parts are of the class: {', '.join(report['good_classes'])}")
        lines += [f"compared by the encoder: {report['encoder']}"] * bool(oddest)
    for key in ("sites", "depths"):
        counts = ", ".join(f"{name or 'none'} ({count})" for name, count in report[key].items())
        lines += [f"{key}: {counts}"] * bool(counts)
    lines += ["", *([f"warning: {text}" for text in report["warnings"]] or ["no warnings"])]
    if report["skipped"] or any(report["copies"].values()):
        lines.append("--json lists every skipped file and copy.")
    lines += [f"The contact sheet is {html}."] * bool(html)
    print("", *map(printable, lines), sep="\n")
