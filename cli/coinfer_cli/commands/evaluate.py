import logging
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from coinfer.core.storage import write_file
from coinfer.core.text import printable
from coinfer.datasets.catalog import DEFAULT_STATE, open_source
from coinfer.datasets.sides import find_sides
from coinfer.datasets.source import Split
from coinfer.errors import Forbidden, InvalidInput
from coinfer.evaluation import tables
from coinfer.evaluation.unseen import Seen
from coinfer.sdk.surveys import local_encoder, ready_cohort, survey
from coinfer_cli.remote import JsonFlag, LocalFlag, Remote
from coinfer_cli.terminal import print_json, print_table, progress

log = logging.getLogger(__name__)


def command(
    remote: Remote,
    data: Annotated[str, typer.Option(help="Labelled images, in any form that a client takes.")],
    rule: Annotated[
        list[str] | None, typer.Option(help="Only this rule; repeatable. By default every rule.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Only this many images, evenly spread.")
    ] = None,
    details: Annotated[
        bool,
        typer.Option("--details", help="Add intervals, the confusion matrix and the wrong images."),
    ] = False,
    html: Annotated[
        Path | None, typer.Option(help="Also write one page, with plots and the worst mistakes.")
    ] = None,
    state: Annotated[
        Path, typer.Option(help="The clients' folder, which tells what they trained on.")
    ] = DEFAULT_STATE,
    local: LocalFlag = False,
    model: Annotated[
        Path | None,
        typer.Option(help="With --local: compare this model folder with the network."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score the network on the test split of --data, or else on its images that no client saw.

    Shows accuracy by rule, and for the default rule each class's rates, the calibration and the
    decisions. Where the operator allows votes, it also shows each client alone and what it adds.

    With --local --model it tells a site what it would gain by joining, on its held-out images.
    """
    if model:
        if not local:
            raise InvalidInput("--model needs --local, so that none of the site's images is sent")
        if html or details or len(rule or ()) > 1:
            raise InvalidInput(
                "--model gives one table; drop --html, --details and a second --rule"
            )
        from coinfer_cli.gain import measure_gain, show_gain

        gain = measure_gain(
            remote.transport(), model, data, state, rule[0] if rule else None, limit
        )
        (print_json if as_json else show_gain)(gain)
        return
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise InvalidInput(f"--html takes a file in a folder that exists, not {str(html)!r}")
    source, gateway = open_source(data, state), remote.transport()
    encoder = local_encoder(gateway, local)
    offered = gateway.json("GET", "/v1/rules")
    usable = [each["name"] for each in offered["rules"] if each["available"]]
    rules = rule or [*usable, *(each["name"] for each in offered["rules"])]
    if offered["default"] in (rule or usable):
        rules = [offered["default"], *rules]
    wanted: Split = "test" if len(source.targets("test")) else "train"
    fits = {each["name"]: each["fit"] for each in offered["rules"]}
    fit = max(fits.get(name, "") for name in (rule or rules[:1]))
    seen = Seen(source, ready_cohort(gateway), state, fit)
    split, indices = seen.unseen(wanted)
    for name in (name for name in fits if fits[name] and not rule and not fit):
        sides = find_sides(fits[name], state)
        if sides and not sides.trained_on.isdisjoint(seen.keys(split, indices)):
            log.warning("left out the rule `%s`, which was fitted on these images", name)
            rules = [other for other in rules if other != name]
    size = len(indices)
    indices = indices[np.linspace(0, size - 1, min(size, limit or size)).astype(np.int64)]
    with progress("evaluating") as update:
        ask = partial(
            survey, gateway, source, split, indices, rules, progress=update, encoder=encoder
        )
        try:
            result = ask(with_answers=True)
        except Forbidden:
            result = ask(with_answers=False)

    from coinfer.evaluation import overlap
    from coinfer.evaluation.report import make_report

    report = make_report(result, must_all_work=bool(rule))
    if split == "test":
        with progress("looking for copies") as update:
            tested = np.array(result.indices)
            report["warnings"] += overlap.overlap_warnings(source, tested, lambda d: update(d, ""))
    if as_json:
        print_json(report)
    else:
        _show(report, details)
    for warning in report["warnings"]:
        log.warning("%s", warning)
    if html:
        from coinfer.evaluation.page import render

        write_file(html, render(report, result, source, split).encode())
        log.info("wrote %s", html)


def _show(report: dict[str, Any], details: bool) -> None:
    def table(content: tables.Table) -> None:
        if content.rows:
            print_table(*content)
            print()

    skipped = f", {report['skipped']} skipped" if report["skipped"] else ""
    print(f"{report['images']} images{skipped}\n")
    table(tables.rule_table(report))
    print(*tables.summary(report), sep="\n", end="\n\n")
    table(classes := tables.class_table(report, details))
    table(tables.client_table(report))
    if details:
        table(tables.confusion_table(report))
        table(tables.wrong_table(report))
        return
    if len(classes.rows) < len(report["classes"]):
        print(f"Of {len(report['classes'])} classes, those with the lowest sensitivity are shown.")
    if pairs := tables.confusion_pairs(report).rows[:3]:
        commonest = ", ".join("{} as {} ({})".format(*pair) for pair in pairs)
        print(printable(f"Most often mistaken: {commonest}."))
    print("--details adds intervals, the confusion matrix and the wrong images; --html draws them.")
