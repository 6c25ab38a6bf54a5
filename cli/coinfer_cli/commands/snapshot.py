import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from coinfer.core.pages import check_page_path
from coinfer.core.storage import write_file
from coinfer.core.task_names import LIVE
from coinfer.core.text import printable
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.errors import InvalidInput
from coinfer.evaluation import validation_tables
from coinfer.models.kept import KeptModel
from coinfer.sdk import snapshots
from coinfer.sdk.snapshots import route_of
from coinfer_cli.remote import ErrorOption, JsonFlag, MissOption, Remote
from coinfer_cli.terminal import print_json, print_table, progress

log = logging.getLogger(__name__)

_Name = Annotated[str, typer.Argument(help="The snapshot.")]
_Page = Annotated[Path | None, typer.Option(help="Also write the validation's report as a page.")]


def create(remote: Remote, name: _Name, as_json: JsonFlag = False) -> None:
    """Freeze the task's members, their models, its encoder, classes, rule and calibration.

    The live network goes on answering until you promote the snapshot.
    """
    shown = remote.transport().json("PUT", route_of(name))
    print_json(shown) if as_json else _show(shown)


def list_(remote: Remote, as_json: JsonFlag = False) -> None:
    """List the task's snapshots. Without the role admin, only the promoted one is shown."""
    reply = remote.transport().json("GET", "/v1/snapshots")
    if as_json:
        return print_json(reply)
    rows = [
        [
            each["name"],
            each["digest"][:12],
            each["created"],
            f"{len(each['sites'].keys() - each['missing_clients'])} of {len(each['sites'])}",
            _state(each),
        ]
        for each in reply["snapshots"]
    ]
    if rows:
        print_table(["snapshot", "digest", "created", "sites", "state"], rows)
    print(f"Queries are answered by `{reply['promoted']}`.")


def show(remote: Remote, name: _Name, html: _Page = None, as_json: JsonFlag = False) -> None:
    """Say who is missing from a snapshot and what differs from `live`, and give its report."""
    check_page_path(html)
    gateway = remote.transport()
    shown, report = gateway.json("GET", route_of(name)), None
    if shown["reported"] or html:
        report = gateway.json("GET", route_of(name, "/report"))
    _write_page(html, report)
    if as_json:
        print_json(shown | {"report": report})
    else:
        _show(shown)
        if report:
            print()
            _show_report(report)


def promote(
    remote: Remote,
    name: Annotated[str, typer.Argument(help="A snapshot, or `live` to follow the network again.")],
    as_json: JsonFlag = False,
) -> None:
    """Have a snapshot answer the queries that name none. From then on it never changes."""
    gateway = remote.transport()
    reply = gateway.json("POST", route_of(name, "/promotion"))
    if as_json:
        return print_json(reply)
    print(f"Queries are answered by `{reply['promoted']}`.")
    if name != LIVE:
        _show_missing(gateway.json("GET", route_of(name)))


def validate(
    remote: Remote,
    name: _Name,
    error: ErrorOption = 0.05,
    miss: MissOption = 0.05,
    against: Annotated[
        str, typer.Option(help="Also compare it with this snapshot, on the same patients.")
    ] = "",
    html: _Page = None,
    as_json: JsonFlag = False,
) -> None:
    """Have each site score a snapshot on its held-out images. Only counts come back.

    They calibrate it, unless it has been promoted or exported, and measure it by cross-validation.
    Every site needs --recipe ridge, and --share-with members or users.
    """
    check_page_path(html)
    options = {"error": error, "miss": miss, "against": against}
    with progress("validating") as update:
        report = snapshots.validate(remote.transport(), name, options, update)
    _write_page(html, report)
    print_json(report) if as_json else _show_report(report)


def export(
    remote: Remote,
    name: _Name,
    out: Annotated[Path, typer.Option(help="The folder to make.")],
    as_json: JsonFlag = False,
) -> None:
    """Write a folder that answers as the snapshot does, with no network.

    Every site needs --recipe ridge and --share-with users. What is exported cannot be taken back.
    """
    manifest = snapshots.export(remote.transport(), name, out)
    if as_json:
        return print_json(manifest.model_dump() | {"folder": str(out)})
    print(printable(f"Exported {name!r}, {manifest.digest}, to {out}."))
    if not manifest.is_validated:
        print(
            "It was not calibrated by validation, so its `unknown` may differ from the network's."
        )
    print(printable(f"Try: coinfer predict --snapshot {shlex.quote(str(out.resolve()))} IMAGE"))


def remove(remote: Remote, name: _Name, as_json: JsonFlag = False) -> None:
    """Remove a snapshot that is not promoted, with its report and its kept images."""
    reply = remote.transport().json("DELETE", route_of(name))
    print_json(reply) if as_json else print(f"Removed {reply['removed']!r}.")


def withdraw(
    what: Annotated[str, typer.Argument(help="A snapshot's name, or a model's id.")],
    state: Annotated[Path, typer.Option(help="The client's state folder.")] = DEFAULT_STATE,
    name: Annotated[str, typer.Option(help="The client, if several share that folder.")] = "",
    task: Annotated[str, typer.Option(help="Its task, if it serves several.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """At a site: stop serving a model for every snapshot that holds it, for good.

    The aggregators then erase its Gram matrix, unless the client still serves it to `live`.
    """
    found = [
        (copy, note)
        for copy, note in KeptModel.all_in(state)
        if what in (note.model_id, *note.snapshots)
        and name in ("", note.site)
        and task in ("", note.task)
    ]
    if not found:
        raise InvalidInput(f"{state} keeps no model for {what[:70]!r}; check --state and --name")
    if len({(note.site, note.task) for _, note in found}) > 1:
        owners = ", ".join(sorted({f"{note.site} in {note.task}" for _, note in found}))
        raise InvalidInput(f"several clients keep one ({owners}); choose with --name or --task")
    for copy, _ in found:
        copy.withdraw()
    if as_json:
        return print_json({"withdrawn": [note.model_dump() for _, note in found]})
    for _, note in found:
        print(printable(f"{note.site} withdraws {note.model_id} from {', '.join(note.snapshots)}."))


def _state(shown: dict[str, Any]) -> str:
    facts = [word for word in ("promoted", "validated", "sealed") if shown[word]]
    return ", ".join(facts) or "new"


def _show(shown: dict[str, Any]) -> None:
    print(f"Snapshot {shown['name']!r} of the task {shown['task']!r}: {_state(shown)}")
    print(f"Digest: {shown['digest']}")
    print(
        f"Created {shown['created']}. Rule: {shown['rule']}. Calibration: {shown['calibration']}."
    )
    print()
    missing = shown["missing_clients"]
    rows = ([name, model, "missing" * (name in missing)] for name, model in shown["sites"].items())
    print_table(["site", "model", ""], rows)
    print()
    _show_missing(shown)
    differences = "; ".join(shown["differences"])
    print(printable(f"Since then: {differences}." if differences else "It is the same as `live`."))


def _show_missing(shown: dict[str, Any]) -> None:
    if clients := ", ".join(shown["missing_clients"]):
        print(printable(f"It answers without: {clients}"))
    if classes := ", ".join(shown["missing_classes"]):
        print(printable(f"Classes that none of the rest holds: {classes}"))


def _show_report(report: dict[str, Any]) -> None:
    print(*map(printable, validation_tables.summary(report)), sep="\n")
    for table in validation_tables.tables(report):
        print(f"\n{printable(table.title)}")
        print_table(table.headers, table.rows)


def _write_page(html: Path | None, report: dict[str, Any] | None) -> None:
    if html and report:
        write_file(html, validation_tables.page(report).encode())
        log.info("wrote %s", html)
