import logging
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from coinfer.core.task_names import LIVE
from coinfer.core.text import printable
from coinfer.errors import CoinferError, InvalidInput
from coinfer.sdk.connection import Connection
from coinfer.sdk.inputs import each_image
from coinfer.sdk.results import Prediction
from coinfer_cli.remote import JsonFlag, LocalFlag, Remote
from coinfer_cli.terminal import missing_lines, print_json, print_table, progress, to_csv

log = logging.getLogger(__name__)

_Results = list[tuple[Path, Prediction]]
_FLAGS = {True: "flagged", False: "clear", None: ""}
_STALE = "the calibration is stale, so no answer is `sure` or cleared"


def command(
    remote: Remote,
    files: Annotated[list[Path], typer.Argument(help="Images, or folders of them.")],
    rule: Annotated[str | None, typer.Option(help="By default the aggregator's.")] = None,
    top_k: Annotated[int | None, typer.Option(min=1, help="Only the likeliest classes.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each client's vote.")] = False,
    snapshot: Annotated[
        str | None,
        typer.Option(
            help="`live`, a snapshot's name, or an exported one's folder, which answers here. "
            "By default the promoted one."
        ),
    ] = None,
    local: LocalFlag = False,
    as_json: JsonFlag = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, one row an image.")] = False,
) -> None:
    """Ask the network about images.

    An image that cannot be read is reported after the others, and the exit status is then 2.
    """
    if as_json and as_csv:
        raise InvalidInput("--json and --csv both print to standard output; choose one")
    paths = list(each_image(files))
    if not paths:
        raise InvalidInput(f"there is no image in {str(files[0])!r}; give images or their folder")
    results: _Results = []
    errors: list[tuple[Path, CoinferError]] = []
    if snapshot and (os.sep in snapshot or Path(snapshot, "snapshot.json").exists()):
        if explain or rule not in (None, "auto", "sum"):
            raise InvalidInput("an exported snapshot has one head; leave out --explain and --rule")
        from coinfer.sdk.home import load

        answers = load(snapshot).predict_each(paths, top_k=top_k)
    else:
        if snapshot:
            # A mistyped folder must send no image.
            remote.transport().about(snapshot=snapshot).json("GET", "/v1/rules")
            log.info("asking the gateway's snapshot %r", snapshot)
        answers = Connection(remote.transport()).predict_each(
            paths, snapshot=snapshot, rule=rule, top_k=top_k, explain=explain, local=local
        )
    try:
        with progress("predicting") as update:
            for done, (path, answer) in enumerate(zip(paths, answers, strict=True), 1):
                if isinstance(answer, CoinferError):
                    errors.append((path, answer))
                else:
                    results.append((path, answer))
                update(done / len(paths), f"({done} of {len(paths)} files)")
    finally:
        # Also when the network fails or the user interrupts: what was answered is not lost.
        if as_json and (results or errors):
            print_json(_reply(results, errors))
        elif results:
            (_print_csv if as_csv else _print_table)(results)
        sys.stdout.flush()
        for name in {each.snapshot for _, each in results if each.calibration == "stale"}:
            fix = "`coinfer calibrate` again" if name == LIVE else f"`coinfer snapshot show {name}`"
            print(printable(f"warning: {_STALE}; if it stays so, run {fix}"), file=sys.stderr)
        for line in missing_lines(_missing(results)):
            print(line, file=sys.stderr)
        for _, error in errors:
            print("error:", printable(str(error)), file=sys.stderr)
    if errors:
        sys.exit(2)


def _missing(results: _Results) -> dict[str, list[str]]:
    """In any of the requests."""
    return {
        key: sorted({name for _, prediction in results for name in getattr(prediction, key)})
        for key in ("missing_clients", "missing_classes")
    }


def _reply(results: _Results, errors: list[tuple[Path, CoinferError]]) -> dict[str, Any]:
    """The shape of the HTTP reply. Its counts are those of the least complete request."""
    rows = [{"file": str(path), **asdict(prediction)} for path, prediction in results]
    worst = min(rows, key=lambda row: row["answered"], default={})
    return {
        "predictions": [{k: v for k, v in row.items() if v not in ([], None)} for row in rows],
        **{
            k: worst.get(k)
            for k in ("task", "snapshot", "rule", "asked", "answered", "calibration", "cohort_id")
        },
        **_missing(results),
        "errors": [{"file": str(path), "error": str(error)} for path, error in errors],
    }


def _has_flags(results: _Results) -> bool:
    return any(prediction.flagged is not None for _, prediction in results)


def _print_table(results: _Results) -> None:
    def others(p: Prediction) -> str:
        return ", ".join(f"{k} {v:.1%}" for k, v in list(p.probabilities.items())[1:3])

    def row(p: Prediction) -> tuple[str, ...]:
        more = f" and {len(p.candidates) - 5} more" * (len(p.candidates) > 5)
        candidates, answered = ", ".join(p.candidates[:5]) + more, f"{p.answered} of {p.asked}"
        return p.label, f"{p.probability:.1%}", p.decision, candidates, others(p), answered

    flags = _has_flags(results)
    headers = ["label", "probability", "decision", "candidates", "next", "answered"]
    print_table(
        ["file", *["flag"] * flags, *headers],
        [(path, *[_FLAGS[p.flagged]] * flags, *row(p)) for path, p in results],
    )
    votes = [
        (path, vote.name, vote.label, f"{vote.confidence:.3g}", f"{vote.weight:.1%}")
        for path, prediction in results
        for vote in prediction.votes
    ]
    if votes:
        print()
        print_table(["file", "client", "vote", "confidence", "weight"], votes)


def _print_csv(results: _Results) -> None:
    columns = ["label", "probability", "familiarity", "rule", "asked", "answered"]
    columns += ["decision", "calibration"]
    flags = _has_flags(results)
    rows = [
        [str(path), *(getattr(p, column) for column in columns), "; ".join(p.candidates)]
        + [str(p.flagged is not False).lower()] * flags
        for path, p in results
    ]
    sys.stdout.buffer.write(to_csv([["file", *columns, "candidates", *["flagged"] * flags], *rows]))
