from pathlib import Path
from typing import Annotated

import typer

from coinfer.core.kinds import ANOMALY
from coinfer.core.task_names import LIVE
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.datasets.source import Split
from coinfer.errors import InvalidInput
from coinfer.sdk.connection import Connection
from coinfer_cli.remote import ErrorOption, JsonFlag, LocalFlag, MissOption, Remote
from coinfer_cli.terminal import print_json, print_table, progress

_CLASSES_SHOWN = 20


def command(
    remote: Remote,
    data: Annotated[
        str | None, typer.Option(help="Labelled images that no client trained on.")
    ] = None,
    error: ErrorOption = 0.05,
    miss: MissOption = 0.05,
    per_class: Annotated[
        bool, typer.Option("--per-class", help="Refuse if a class has too few images for --error.")
    ] = False,
    balanced: Annotated[
        bool, typer.Option("--balanced", help="Answer as if all classes were equally common.")
    ] = False,
    keep: Annotated[
        bool,
        typer.Option(
            "--keep",
            help="Keep pixels too, or what --local sends. Later joiners are sent them.",
        ),
    ] = False,
    rule: Annotated[str, typer.Option(help="By default the aggregator's.")] = "",
    split: Annotated[
        Split | None, typer.Option(help="Take images of this split of --data alone.")
    ] = None,
    remove: Annotated[
        bool, typer.Option("--remove", help="Go back to the rule's own probabilities.")
    ] = False,
    state: Annotated[
        Path, typer.Option(help="The clients' folder, which tells what they trained on.")
    ] = DEFAULT_STATE,
    local: LocalFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Calibrate the live network, so that every prediction has candidates and a decision.

    It takes the images of --data that the models in --state held out; else its test split; else all
    of it. The aggregators keep the images' features, and fit it again when sites come and go.
    """
    if remove == (data is not None):
        raise InvalidInput("give either --data, with labelled images, or --remove")
    if data is None:
        gateway, route = remote.transport().about(snapshot=LIVE), "/v1/calibration"
        rule = gateway.json("GET", route, params={"rule": rule})["rule"]
        reply = {"rule": rule} | gateway.json("DELETE", route, params={"rule": rule})
        if as_json:
            return print_json(reply)
        print(f"`{rule}` is uncalibrated.")
        if gateway.json("GET", "/v1/snapshots")["snapshots"]:
            print("A snapshot keeps its calibration, with that one's images, until it is removed.")
        return None

    from coinfer.evaluation.calibration_summary import sure_lines
    from coinfer.sdk.calibration import kept_line
    from coinfer.sdk.surveys import own_task

    with progress("calibrating") as update:
        done = Connection(remote.transport()).calibrate(
            data,
            error=error,
            miss=miss,
            per_class=per_class,
            balanced=balanced,
            keep=keep,
            rule=rule,
            split=split,
            state=state,
            local=local,
            progress=update,
        )
    if as_json:
        return print_json(done)
    shares = ", ".join(f"{share:.0%} are {name}" for name, share in done["decisions"].items())
    clients = len(done["clients"])
    print(
        f"Calibrated `{done['rule']}` for {clients} client{'s' * (clients != 1)} on "
        f"{done['images']} images, at an error of {100 * error:g}%."
        + f" Of these images, {shares}."
        * (done["kind"] != ANOMALY)
    )
    print(*sure_lines(done), sep="\n")
    levels = sorted(done["levels"].items(), key=lambda pair: pair[1])
    headers = ["class", "images", "covered"]
    rows = [[name, done["class_images"][name], f"{level:.1%}"] for name, level in levels]
    if absent := done.get("absent"):
        headers = ["finding", "images", "not missed", "absent, of the others"]
        rows = [[*row, f"{absent[row[0]] or 0:.1%}"] for row in rows]
    if rows:
        print()
        print_table(headers, rows[:_CLASSES_SHOWN])
    if len(levels) > _CLASSES_SHOWN:
        print(f"Of {len(levels)} classes, those with the least coverage are shown.")
    if (promoted := own_task(remote.transport())["snapshot"]) != LIVE:
        print(f"\nThis is for `live`. The snapshot {promoted!r} goes on answering, with its own.")
    print(f"\n{kept_line(done['kept'])}\nMeasure it on other images with `coinfer evaluate`.")
