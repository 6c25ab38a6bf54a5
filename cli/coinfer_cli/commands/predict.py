import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from coinfer.core.task_names import LIVE
from coinfer.core.text import printable
from coinfer.datasets.options import DataOptions
from coinfer.errors import CoinferError, InvalidInput
from coinfer.images.files import has_image_suffix
from coinfer.sdk.connection import Connection
from coinfer.sdk.inputs import each_image
from coinfer.sdk.predicting import Predicting
from coinfer.sdk.results import Prediction
from coinfer_cli.predictions import (
    Answered,
    as_reply,
    missing,
    predictions_in,
    show_csv,
    show_table,
)
from coinfer_cli.remote import JsonFlag, LocalFlag, Remote
from coinfer_cli.terminal import missing_lines, print_json, progress

if TYPE_CHECKING:
    from coinfer.datasets.cases import Case
    from coinfer_cli.heatmap_files import HeatmapFolder

log = logging.getLogger(__name__)

_STALE = "the calibration is stale, so no answer is `sure` or cleared"

_Answers = Iterator[tuple[Answered, list[Any]]]
"""Each row with its images."""


def command(
    remote: Remote,
    files: Annotated[
        list[Path],
        typer.Argument(help="Images, or folders of them. With --cases, sheets and Parquet too."),
    ],
    cases: Annotated[
        bool, typer.Option("--cases", help="One answer for each group of a sheet, or DICOM study.")
    ] = False,
    group_column: Annotated[
        str | None,
        typer.Option(help="With --cases: the column of their ids. `none` goes by DICOM studies."),
    ] = None,
    file_column: Annotated[
        str | None, typer.Option(help="With --cases: the column that names each image.")
    ] = None,
    image_folder: Annotated[
        str | None, typer.Option(help="With --cases: where a sheet's images are, if not below it.")
    ] = None,
    rule: Annotated[str | None, typer.Option(help="By default the aggregator's.")] = None,
    top_k: Annotated[int | None, typer.Option(min=1, help="Only the likeliest classes.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each client's vote.")] = False,
    heatmaps: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write each image there, with its heat map over it."),
    ] = None,
    snapshot: Annotated[
        str | None,
        typer.Option(
            help="`live`, a snapshot's name, or an exported one's folder, which answers here. "
            "By default the promoted one."
        ),
    ] = None,
    local: LocalFlag = False,
    as_json: JsonFlag = False,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV, with a row for each image or case.")
    ] = False,
) -> None:
    """Ask the network about images, or about the cases that they make up.

    An image that cannot be read is reported after the others, and the exit status is then 2. It
    fails its own case, and no other.
    """
    if as_json and as_csv:
        raise InvalidInput("--json and --csv both print to standard output; choose one")
    sheets = DataOptions(
        group_column=group_column, file_column=file_column, image_folder=image_folder
    )
    found, paths = (_cases(files, sheets), []) if cases else ({}, _images(files, sheets))
    if not (total := len(found or paths)):
        raise InvalidInput(f"there is no image in {str(files[0])!r}; give images or their folder")
    options: dict[str, Any] = {"top_k": top_k}
    network: Predicting
    if snapshot and (os.sep in snapshot or Path(snapshot, "snapshot.json").exists()):
        if explain or rule not in (None, "auto", "sum", "findings"):
            raise InvalidInput("an exported snapshot has one head; leave out --explain and --rule")
        if heatmaps:
            raise InvalidInput("an exported snapshot gives no heat map; leave out --heatmaps")
        from coinfer.sdk.home import load

        network = load(snapshot)
    else:
        if snapshot:
            # A mistyped folder must send no image.
            remote.transport().about(snapshot=snapshot).json("GET", "/v1/rules")
            log.info("asking the gateway's snapshot %r", snapshot)
        network = Connection(remote.transport())
        options |= {"snapshot": snapshot, "rule": rule, "explain": explain, "local": local}
    maps = None
    if heatmaps:
        from coinfer_cli.heatmap_files import HeatmapFolder

        names = [*map(str, paths), *(name for case in found.values() for name in case.names)]
        maps, options["heatmap"] = HeatmapFolder(heatmaps, files, names), True
    answers = _by_case(network, found, options) if cases else _by_image(network, paths, options)
    rows: list[Answered] = []
    try:
        with progress("predicting") as update:
            for done, (row, images) in enumerate(answers, 1):
                rows.append(_with_heatmap(row, images, maps) if maps else row)
                update(done / total, f"({done} of {total} {'cases' if cases else 'files'})")
    finally:
        # Also when the network fails or the user interrupts: what was answered is not lost.
        if as_json and rows:
            print_json(as_reply(rows, cases))
        else:
            (show_csv if as_csv else show_table)(rows)
        sys.stdout.flush()
        for line in _remarks(rows):
            print(printable(line), file=sys.stderr)
    if len(predictions_in(rows)) < len(rows):
        sys.exit(2)


def _images(files: list[Path], sheets: DataOptions) -> list[Path]:
    if not (has_image_suffix(files[0].name) or files[0].is_dir()):
        from coinfer.datasets.cases import is_table

        if all(map(is_table, files)):
            raise InvalidInput(f"{str(files[0])!r} is a table; give --cases, or name the images")
    for name in sheets.given():
        log.warning("--%s has no meaning without --cases", name.replace("_", "-"))
    return list(each_image(files))


def _cases(files: list[Path], sheets: DataOptions) -> "dict[str, Case]":
    from coinfer.datasets.cases import find_cases

    with progress("finding the cases") as update:
        return find_cases(files, sheets, lambda done: update(done, ""))


def _by_image(network: Predicting, paths: list[Path], options: Any) -> _Answers:
    answers = zip(paths, network.predict_each(paths, **options), strict=True)
    return ((Answered([str(path)], answer), [path]) for path, answer in answers)


def _by_case(network: Predicting, cases: "Mapping[str, Case]", options: Any) -> _Answers:
    # A table's images can be read only once, so a case's are held until it has its answer.
    held: dict[str, list[Any]] = {}

    def holding(case: str) -> Iterable[Any]:
        held[case] = list(cases[case].images)
        yield from held[case]

    images = {case: holding(case) for case in cases}
    answers = network.predict_each_case(images, **options)
    return ((Answered(cases[case].names, answer, case), held.pop(case)) for case, answer in answers)


def _with_heatmap(row: Answered, images: list[Any], maps: "HeatmapFolder") -> Answered:
    """The map's file takes the place of its numbers."""
    if not isinstance(answer := row.answer, Prediction):
        return row
    path = maps.write(row.file, images[answer.image or 0], answer)
    return replace(row, answer=replace(answer, heatmap=None), heatmap_file=str(path))


def _remarks(rows: list[Answered]) -> Iterator[str]:
    """Standard error often goes to a log, so these name no case."""
    for name in {each.snapshot for each in predictions_in(rows) if each.calibration == "stale"}:
        fix = "`coinfer calibrate` again" if name == LIVE else f"`coinfer snapshot show {name}`"
        yield f"warning: {_STALE}; if it stays so, run {fix}"
    if any(e.anomaly is not None and e.calibration == "none" for e in predictions_in(rows)):
        yield "warning: there is no threshold, so everything is flagged; run `coinfer calibrate`"
    yield from missing_lines(missing(rows))
    yield from (f"error: {row.answer}" for row in rows if isinstance(row.answer, CoinferError))
