import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from coinfer.core.arrays import Floats, Integers
from coinfer.datasets.catalog import DEFAULT_STATE, open_source
from coinfer.datasets.sides import find_sides
from coinfer.datasets.source import Source, Split
from coinfer.decisions.calibration import Calibrations
from coinfer.errors import InvalidInput, NotFound, Unavailable
from coinfer.evaluation.survey import Results
from coinfer.evaluation.unseen import Seen, note_fit
from coinfer.sdk.surveys import ready_cohort, rules_revision, survey_of_everyone
from coinfer.sdk.transport import Transport
from coinfer.strategies import AUTO, Cohort
from coinfer.strategies.pooling import gives_partial_scores
from coinfer.strategies.voting.learned import Examples, Learned, from_bytes, to_bytes
from coinfer_cli.remote import JsonFlag, Remote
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

    It uses the training split of --data, or of the clients' own data what they held out.
    The answers are kept with the rule, so after a client leaves a refit needs no images,
    unless a client has the recipe ridge.
    """
    from coinfer.strategies.voting.fitting import fit_and_validate

    gateway = remote.transport()
    try:
        # This also finds out at once whether the operator allows rules.
        installed = gateway.request("GET", _ROUTE).content
    except NotFound:
        if data is None:
            raise
    cohort = ready_cohort(gateway)
    if data is None:
        examples, results, groups = _kept_examples(installed, cohort), None, None
        earlier = find_sides(from_bytes(installed).digest, state)
        keys, data = (earlier.trained_on, earlier.data) if earlier else (frozenset(), "")
    else:
        source = open_source(data, state)
        # A sheet called `val.csv` has a test split alone.
        wanted: Split = "train" if len(source.targets("train")) else "test"
        seen = Seen(source, cohort, state)
        split, indices = seen.unseen(wanted)
        examples, results, groups = _new_examples(gateway, source, split, indices, cohort)
        keys = frozenset(seen.keys(split, indices))
    names = [client.name for client in examples.votes.cohort.clients]
    with progress(f"fitting on {len(examples.truths)} images") as update:
        rule, validation, unseen = fit_and_validate(examples, lambda done: update(done, ""), groups)
    note_fit(rule.digest, keys, data, state)
    before = gateway.json("GET", "/v1/calibration", params={"rule": AUTO.name})
    gateway.request(
        "PUT", _ROUTE, content=to_bytes(replace(rule, revision=rules_revision(gateway)))
    )
    if validation.is_better and before["state"] != "none":
        _carry_calibration(gateway, before, rule, unseen, results, groups)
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


def _kept_examples(installed: bytes, cohort: Cohort) -> Examples:
    if gives_partial_scores(cohort).any():
        raise InvalidInput("a ridge client's answers depend on who else is in; pass --data")
    kept = from_bytes(installed).examples
    if new := sorted(cohort.identity.items() - kept.votes.cohort.identity.items()):
        raise InvalidInput(f"no answers are kept for {new[0][0]} as it answers now; pass --data")
    answers = dict(zip(kept.votes.cohort.identity, kept.votes.answers, strict=True))
    return Examples(cohort.votes([answers[name] for name in cohort.identity]), kept.truths)


def _new_examples(
    gateway: Transport, source: Source, split: Split, indices: Integers, cohort: Cohort
) -> tuple[Examples, Results | None, Integers]:
    with progress("asking") as update:
        result = survey_of_everyone(
            gateway, cohort, source, split, indices, "average", True, update
        )
    examples = result.examples()
    if not examples or examples.votes.cohort.identity != cohort.identity:
        raise Unavailable("a client changed its answers meanwhile; run this again")
    return examples, result.results(), source.groups(split)[result.indices]


def _carry_calibration(
    gateway: Transport,
    before: dict[str, Any],
    rule: Learned,
    unseen: Floats,
    results: Results | None,
    groups: Integers | None,
) -> None:
    """`auto` now stands for another rule, which its calibration says nothing about."""
    from coinfer.decisions.conformal import Observations, held_positions
    from coinfer.sdk.calibration import Summary, calibrated_for

    if not results:
        return log.warning(
            "answers have no decision until `coinfer calibrate`, or a fit with --data"
        )
    votes, truths = rule.examples.votes, rule.examples.truths
    # No fit saw an image whose class the network lacks.
    probabilities = rule(votes).probabilities
    probabilities[votes.cohort.label_space.positions(truths) >= 0] = unseen
    targets = held_positions(votes.cohort, truths)
    seen = Observations(
        votes.cohort,
        rule.name,
        targets,
        probabilities,
        results.familiarity,
        results.appearance,
        groups,
    )
    try:
        calibration = calibrated_for(gateway, seen, before["error"], before["per_class"])
    except InvalidInput as error:
        return log.warning("answers have no decision until `coinfer calibrate`: %s", error)
    content = Calibrations(AUTO.name, (calibration,)).to_bytes()
    gateway.request("PUT", "/v1/calibration", content=content)
    log.info("calibrated `auto` again, on the answers of the cross-validation")
    for line in Summary.of(calibration, seen).sure_lines():
        log.info("%s", line)
