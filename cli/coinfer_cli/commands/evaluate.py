import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from coinfer.core.task_names import LIVE
from coinfer.core.text import printable
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.errors import InvalidInput
from coinfer.evaluation import tables
from coinfer.evaluation.kinds import COMPARERS, REPORTERS
from coinfer.sdk.connection import Connection
from coinfer_cli.remote import JsonFlag, LocalFlag, Remote
from coinfer_cli.terminal import print_json, print_table, progress

log = logging.getLogger(__name__)

_CLASSES_NAMED = 10


def command(
    remote: Remote,
    data: Annotated[str, typer.Option(help="Labelled images, in any form that a client takes.")],
    cases: Annotated[
        bool,
        typer.Option("--cases", help="Score one answer for each group, or DICOM study."),
    ] = False,
    rule: Annotated[
        list[str] | None,
        typer.Option(
            help="Only this rule; repeatable. By default all, and with --cases the usual."
        ),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Only this many images or cases, evenly spread.")
    ] = None,
    details: Annotated[
        bool,
        typer.Option("--details", help="Add intervals, the confusion matrix and the wrong images."),
    ] = False,
    html: Annotated[Path | None, typer.Option(help="Also write one page, with plots.")] = None,
    pictures: Annotated[
        bool, typer.Option("--pictures", help="Show the worst mistakes' images on that page.")
    ] = False,
    state: Annotated[
        Path, typer.Option(help="The clients' folder, which tells what they trained on.")
    ] = DEFAULT_STATE,
    snapshot: Annotated[
        str | None, typer.Option(help="`live` or a snapshot's name. By default the promoted one.")
    ] = None,
    local: LocalFlag = False,
    model: Annotated[
        Path | None,
        typer.Option(help="With --local: compare this model folder with the network."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score the network on the test split of --data, or else on its images that no client saw.

    Shows what the flag missed and cleared, the wrong `sure` answers, each site's and each class's
    rates, and the accuracy by rule. Where the operator allows votes, it also shows each client
    alone and what it adds. For a multi-label task, it shows what was missed of each finding, and
    the AUCs. For an anomaly task, it shows the missed defects, the false alarms and the AUC, and
    where the data has masks, how well the heat maps lie on them.

    With --local --model it tells a site what it would gain by joining, on its held-out images.
    """
    if model:
        if not local:
            raise InvalidInput("--model needs --local, so that none of the site's images is sent")
        if html or details or cases or len(rule or ()) > 1:
            raise InvalidInput(
                "--model gives one table; drop --html, --details, --cases and a second --rule"
            )
        from coinfer.sdk.gain import measure_gain

        with progress("asking") as update:
            gain = measure_gain(
                remote.transport().about(snapshot=LIVE),
                model,
                data,
                state,
                rule[0] if rule else None,
                limit,
                update,
            )
        return print_json(gain) if as_json else _show_gain(gain)
    with progress("evaluating") as update:
        report = Connection(remote.transport()).evaluate(
            data,
            snapshot=snapshot,
            cases=cases,
            rules=rule or (),
            limit=limit,
            html=html,
            pictures=pictures,
            state=state,
            local=local,
            progress=update,
        )
    if as_json:
        print_json(report)
    else:
        _show(report, details)
    for warning in report["warnings"]:
        log.warning("%s", warning)
    if html:
        log.info("wrote %s", html)


def _show(report: dict[str, Any], details: bool) -> None:
    skipped = f", {report['skipped']} skipped" if report["skipped"] else ""
    print(f"{tables.counted(report)}{skipped}")
    for section in REPORTERS[report["kind"]].sections(report, details):
        if isinstance(section, tables.Table):
            if section.rows:
                print()
                print_table(*section)
        elif section:
            print("", *map(printable, section), sep="\n")


def _show_gain(report: dict[str, Any]) -> None:
    print(f"{report['images']} {report['split']} images; only their features were sent\n")
    print_table(*COMPARERS[report["kind"]].gain_table(report))
    print()
    for names, meaning in [
        (report["classes_gained"], "the network also knows"),
        (report["classes_brought"], "the network cannot name these until you join"),
    ]:
        more = f" and {len(names) - _CLASSES_NAMED} more" * (len(names) > _CLASSES_NAMED)
        if names:
            print(f"{meaning}: {printable(', '.join(names[:_CLASSES_NAMED]))}{more}")
    joined = "already has this model" if report["has_joined"] else "has none of your images yet"
    print(f"the network, by the rule {report['rule']}, {joined}")
