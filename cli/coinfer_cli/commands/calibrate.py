from pathlib import Path
from typing import Annotated

import typer

from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.datasets.source import Split
from coinfer.errors import InvalidInput
from coinfer.sdk.connection import Connection
from coinfer_cli.remote import JsonFlag, LocalFlag, Remote
from coinfer_cli.terminal import print_json, progress


def command(
    remote: Remote,
    data: Annotated[
        str | None, typer.Option(help="Labelled images that no client trained on.")
    ] = None,
    error: Annotated[
        float, typer.Option(help="The share of candidate sets that may miss the true class.")
    ] = 0.05,
    per_class: Annotated[
        bool, typer.Option("--per-class", help="Keep to --error in each class, a rare one too.")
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
    of it. The result is installed on every aggregator.
    """
    if remove == (data is not None):
        raise InvalidInput("give either --data, with labelled images, or --remove")
    if data is None:
        gateway, route = remote.transport(), "/v1/calibration"
        rule = gateway.json("GET", route, params={"rule": rule})["rule"]
        reply = {"rule": rule} | gateway.json("DELETE", route, params={"rule": rule})
        return print_json(reply) if as_json else print(f"`{rule}` is uncalibrated.")

    from coinfer.sdk.calibration import sure_lines

    with progress("calibrating") as update:
        done = Connection(remote.transport()).calibrate(
            data,
            error=error,
            per_class=per_class,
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
        f"{done['images']} images, at an error of {100 * error:g}%{' in each class' * per_class}. "
        f"Of these images, {shares}."
    )
    print(*sure_lines(done), "Measure it on others with `coinfer evaluate`.", sep="\n")
