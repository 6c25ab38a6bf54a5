import logging
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from coinfer.data.catalog import DEFAULT_STATE, open_source
from coinfer.data.source import Split
from coinfer.errors import Forbidden, Unavailable
from coinfer_cli.remote import JsonFlag, Remote
from coinfer_cli.scores import by_class, by_client, hits
from coinfer_cli.survey import Survey, survey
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
    state: Annotated[Path, typer.Option(help="The folder for downloads.")] = DEFAULT_STATE,
    as_json: JsonFlag = False,
) -> None:
    """Score the network on the test split of --data, or on all of a folder that has none.

    Shows accuracy by rule and by class. Where the operator allows votes, it also shows each client
    alone and what it adds to the network.
    """
    source = open_source(data, state)
    gateway = remote.transport()
    default = gateway.json("GET", "/v1/rules")["default"]
    split: Split = "test" if len(source.targets("test")) else "train"
    if split == "train":
        log.warning("%r has no test split; a client that trained on it will score too well", data)
    size = len(source.targets(split))
    indices = np.linspace(0, size - 1, min(size, limit or size)).astype(np.int64)
    with progress("evaluating") as update:
        ask = partial(survey, gateway, source, split, indices, rule or [], progress=update)
        try:
            result = ask(with_answers=True)
        except Forbidden:
            result = ask(with_answers=False)
    report = _report(result, rule or [], default)
    if as_json:
        print_json(report)
    else:
        _show(report)


def _report(result: Survey, asked: list[str], default: str) -> dict[str, Any]:
    guesses = {rule: labels for rule, labels in result.guesses.items() if rule not in result.errors}
    if result.errors and (asked or not guesses):
        raise Unavailable(next(iter(result.errors.values())))
    if result.incomplete:
        log.warning("not every client answered on %d images; see --deadline", result.incomplete)
    main = default if default in guesses else next(iter(guesses))
    examples = result.examples()
    return {
        "images": len(result.truths),
        "accuracy": {rule: float(hits(g, result.truths).mean()) for rule, g in guesses.items()},
        "unavailable": result.errors,
        "rule": main,
        "classes": by_class(guesses[main], result.truths),
        "clients": by_client(examples, main) if examples else {},
        "skipped": result.skipped,
        "incomplete": result.incomplete,
    }


def _show(report: dict[str, Any]) -> None:
    skipped = f", {report['skipped']} skipped" if report["skipped"] else ""
    print(f"{report['images']} images{skipped}\n")
    scores = [(rule, f"{share:.1%}") for rule, share in report["accuracy"].items()]
    print_table(["rule", "accuracy"], [*scores, *report["unavailable"].items()])
    print()
    print_table(
        ["class", "images", f"accuracy by {report['rule']}"],
        [(label, c["images"], f"{c['accuracy']:.1%}") for label, c in report["classes"].items()],
    )
    if report["clients"]:
        print()
        print_table(
            ["client", "alone", "adds to the network"],
            [
                (name, f"{client['alone']:.1%}", f"{100 * client['adds']:+.1f} points")
                for name, client in report["clients"].items()
            ],
        )
