import logging
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from coinfer.aggregation import Cohort
from coinfer.aggregation.learned import Examples, from_bytes, to_bytes
from coinfer.core.arrays import Integers
from coinfer.data.catalog import DEFAULT_STATE, open_source
from coinfer.data.source import Source
from coinfer.errors import InvalidInput, NotFound, Unavailable
from coinfer.models.manifest import Manifest, read_manifests
from coinfer.sdk.transport import Transport
from coinfer_cli.remote import JsonFlag, Remote
from coinfer_cli.survey import status_of, survey
from coinfer_cli.terminal import print_json, progress

log = logging.getLogger(__name__)
_ROUTE = "/v1/rules/learned"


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

    It uses the training split of --data, less the images that a model in --state was trained on.
    The answers are kept with the rule, so after a client leaves a refit needs no images.
    """
    from coinfer.aggregation.fitting import fit_and_validate

    gateway = remote.transport()
    clients = [c for c in gateway.json("GET", "/v1/clients")["clients"] if c["state"] == "ready"]
    try:
        # This also finds out at once whether the operator allows rules.
        installed = gateway.request("GET", _ROUTE).content
    except NotFound:
        if data is None:
            raise
    if data is None:
        examples = _kept_examples(installed, clients)
    else:
        examples = _new_examples(gateway, open_source(data, state), clients, state)
    names = [client.name for client in examples.votes.cohort.clients]
    with progress(f"fitting on {len(examples.truths)} images") as update:
        rule, validation = fit_and_validate(examples, lambda done: update(done, ""))
    gateway.request("PUT", _ROUTE, content=to_bytes(rule))
    if as_json:
        print_json(
            {
                "images": len(examples.truths),
                "clients": names,
                "accuracy": {"learned": validation.accuracy, "auto": validation.rival_accuracy},
                "used_by_auto": validation.is_better,
            }
        )
        return
    verdict = (
        "The gain is beyond noise, so `auto` uses it."
        if validation.is_better
        else "That is no gain beyond noise, so `auto` passes it over."
    )
    print(
        f"Installed the rule `learned` for {len(names)} clients. In cross-validation it scored "
        f"{validation.accuracy:.1%} against {validation.rival_accuracy:.1%} without it. {verdict}"
    )


def _kept_examples(installed: bytes, clients: list[dict[str, Any]]) -> Examples:
    if not clients:
        raise Unavailable("no client is ready; start one with `coinfer client`")
    cohort, kept = Cohort(list(map(status_of, clients))), from_bytes(installed).examples
    if new := sorted(cohort.identity.items() - kept.votes.cohort.identity.items()):
        raise InvalidInput(f"no answers are kept for the present model of {new[0][0]}; pass --data")
    answers = dict(zip(kept.votes.cohort.identity, kept.votes.answers, strict=True))
    return Examples(cohort.votes([answers[name] for name in cohort.identity]), kept.truths)


def _new_examples(
    gateway: Transport, source: Source, clients: list[dict[str, Any]], state: Path
) -> Examples:
    serving = {client["model_id"] for client in clients}
    indices = _unseen(source, [m for m in read_manifests(state) if m.model_id in serving])
    with progress("asking") as update:
        result = survey(gateway, source, "train", indices, ["average"], True, update)
    examples = result.examples()
    if not examples or len(examples.votes.cohort) < len(result.answers):
        raise Unavailable("a client came, went or missed the deadline meanwhile; run this again")
    return examples


def _unseen(source: Source, manifests: list[Manifest]) -> Integers:
    """Clients are too sure of their training images, and a rule fitted on those learns that."""
    fingerprint = source.fingerprint()
    own = [manifest for manifest in manifests if manifest.fingerprint == fingerprint]
    if not own:
        log.info("taking it that no client trained on these images; if one did, pass its --state")
        return np.arange(len(source.targets("train")))
    held_out = {index for manifest in own for index in manifest.held_out}
    trained_on = {index for manifest in own for index in manifest.trained_on}
    if held_out <= trained_on:
        raise InvalidInput(f"the clients trained on all of {source.spec}; give other images")
    return np.array(sorted(held_out - trained_on))
