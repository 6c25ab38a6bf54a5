import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from coinfer.core.arrays import Integers
from coinfer.datasets.catalog import DEFAULT_STATE, open_source
from coinfer.datasets.source import Source, Split
from coinfer.decisions.calibration import Calibrations
from coinfer.errors import InvalidInput
from coinfer.evaluation.unseen import Seen
from coinfer.sdk.surveys import fit_of, local_encoder, ready_cohort
from coinfer_cli.remote import JsonFlag, LocalFlag, Remote
from coinfer_cli.terminal import print_json, progress

log = logging.getLogger(__name__)
ROUTE = "/v1/calibration"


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
    if not 0 < error < 1:
        raise InvalidInput("--error must be above 0 and below 1, such as 0.05 for 5%")
    if remove == (data is not None):
        raise InvalidInput("give either --data, with labelled images, or --remove")
    gateway = remote.transport()
    rule = gateway.json("GET", ROUTE, params={"rule": rule})["rule"]
    if data is None:
        reply = gateway.json("DELETE", ROUTE, params={"rule": rule})
        return (
            print_json({"rule": rule} | reply) if as_json else print(f"`{rule}` is uncalibrated.")
        )
    if "rules" not in gateway.json("GET", "/v1/account")["allowed"]:
        # Before any work, the gateway's own refusal says what this caller lacks.
        gateway.request("PUT", ROUTE)

    from coinfer.sdk.calibration import Summary, observe

    source, encoder = open_source(data, state), local_encoder(gateway, local)
    cohort = ready_cohort(gateway, local)
    images = _images(source, Seen(source, cohort, state, fit_of(gateway, rule)), split)
    with progress("calibrating") as update:
        calibration, seen = observe(
            *(gateway, cohort, source, *images, rule, error, per_class),
            progress=update,
            encoder=encoder,
        )
    reply = gateway.json("PUT", ROUTE, content=Calibrations(rule, (calibration,)).to_bytes())
    summary = Summary.of(calibration, seen)
    if as_json:
        shown = calibration.model_dump(include={"images", "error", "per_class", "temperature"})
        facts = {"rule": rule, "clients": list(calibration.clients)} | asdict(summary)
        return print_json(facts | shown | reply)
    print(
        f"Calibrated `{rule}` for {len(cohort)} clients on {calibration.images} images, at an "
        f"error of {100 * error:g}%{' in each class' * per_class}. Of these images, "
        + ", ".join(f"{share:.0%} are {name}" for name, share in summary.decisions.items())
        + "."
    )
    print(*summary.sure_lines(), "Measure it on others with `coinfer evaluate`.", sep="\n")


def _images(source: Source, seen: Seen, split: Split | None) -> tuple[Split, Integers]:
    if split:
        return seen.unseen(split)
    if seen.has_held_out or not len(source.targets("test")):
        return seen.unseen("train")
    log.warning("taking the test split, so `coinfer evaluate` will need other images")
    return seen.unseen("test")
