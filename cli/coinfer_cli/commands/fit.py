import logging
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from coinfer.aggregation.fitting import Examples, fit_examples, from_bytes, to_bytes
from coinfer.core.arrays import Integers
from coinfer.data.catalog import DEFAULT_STATE, open_source
from coinfer.data.source import Source
from coinfer.errors import InvalidInput, NotFound, Unavailable
from coinfer.models.manifest import Manifest, read_manifests
from coinfer.sdk.transport import Transport
from coinfer_cli.remote import JsonFlag, Remote
from coinfer_cli.survey import survey, voter_of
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
    log.info("fitting on %d images and %d clients", len(examples.truths), len(examples.voters))
    fitting = fit_examples(examples)
    gateway.request("PUT", _ROUTE, content=to_bytes(fitting))
    if as_json:
        print_json(
            {
                "images": len(examples.truths),
                "clients": [voter.name for voter in examples.voters],
                "accuracy": {"learned": fitting.accuracy, "auto": fitting.rival_accuracy},
                "used_by_auto": fitting.is_best,
            }
        )
        return
    print(
        f"Installed the rule `learned` for {len(examples.voters)} clients. "
        f"On a fifth of the images, set aside, it scored {fitting.accuracy:.1%} against "
        f"{fitting.rival_accuracy:.1%} without it, "
        f"so `auto` {'uses it' if fitting.is_best else 'passes it over'}."
    )


def _kept_examples(installed: bytes, clients: list[dict[str, Any]]) -> Examples:
    voters = set(map(voter_of, clients))
    if not voters:
        raise Unavailable("no client is ready; start one with `coinfer client`")
    examples = from_bytes(installed).examples.of_voters(voters)
    if new := sorted(voter.name for voter in voters - set(examples.voters)):
        raise InvalidInput(f"no answers are kept for the present model of {new[0]}; pass --data")
    return examples


def _new_examples(
    gateway: Transport, source: Source, clients: list[dict[str, Any]], state: Path
) -> Examples:
    serving = {client["model_id"] for client in clients}
    indices = _unseen(source, [m for m in read_manifests(state) if m.model_id in serving])
    with progress("asking") as update:
        result = survey(gateway, source, "train", indices, ["average"], True, update)
    examples = result.examples()
    if len(examples.voters) < len(result.answers):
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
