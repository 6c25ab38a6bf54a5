from pathlib import Path
from typing import Annotated

import typer

from coinfer.core.task_names import LIVE
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer_cli.remote import JsonFlag, Remote
from coinfer_cli.terminal import print_json, progress


def command(
    remote: Remote,
    data: Annotated[
        str | None, typer.Option(help="Labelled images. Without it, refit on the kept answers.")
    ] = None,
    state: Annotated[
        Path, typer.Option(help="A simulated network's folder, which tells what it trained on.")
    ] = DEFAULT_STATE,
    as_json: JsonFlag = False,
) -> None:
    """Fit the rule `learned` through the live network, and install it in every aggregator.

    It uses the training split of --data, or of the clients' own data what they held out.
    The answers are kept with the rule, so after a client leaves a refit needs no images,
    unless a client has the recipe ridge.
    """
    from coinfer.sdk.fitting import fit_rule

    with progress("fitting") as update:
        fitted = fit_rule(remote.transport().about(snapshot=LIVE), data, update, state)
    if as_json:
        return print_json(fitted)
    verdict = (
        "The gain is beyond noise, so `auto` uses it."
        if fitted["used_by_auto"]
        else "That is no gain beyond noise, so `auto` passes it over."
    )
    scores = "{learned:.1%} against {auto:.1%}".format(**fitted["accuracy"])
    print(
        f"Installed the rule `learned` for {len(fitted['clients'])} clients. In cross-validation "
        f"it scored {scores} without it. {verdict}"
    )
