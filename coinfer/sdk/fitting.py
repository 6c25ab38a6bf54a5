"""Fitting the rule `learned` through a live task, and installing it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from coinfer.core.arrays import Floats, Integers
from coinfer.core.results import Result
from coinfer.datasets.catalog import open_source
from coinfer.datasets.sides import find_sides
from coinfer.decisions.calibration import Aims, Calibrations
from coinfer.decisions.observations import Observations
from coinfer.errors import InvalidInput, NotFound, Unavailable
from coinfer.evaluation.calibration_summary import sure_lines
from coinfer.evaluation.unseen import Seen, note_fit
from coinfer.sdk.calibration import ROUTE, calibrated_for
from coinfer.sdk.surveys import Progress, Surveyor, own_task, ready_cohort, rules_revision
from coinfer.sdk.transport import Transport
from coinfer.strategies import AUTO, Cohort
from coinfer.strategies.pooling import gives_partial_scores
from coinfer.strategies.voting.fitting import fit_and_validate
from coinfer.strategies.voting.learned import Examples, Learned, from_bytes, to_bytes

log = logging.getLogger(__name__)

_RULE_ROUTE = "/v1/rules/learned"


def fit_rule(
    gateway: Transport, data: str | None, progress: Progress, state: Path
) -> dict[str, Any]:
    """With no `data`, it is fitted again on the answers that are kept with the installed rule."""
    if (kind := own_task(gateway)["kind"]) not in Learned.kinds:
        raise InvalidInput(f"the rule `learned` chooses one class, and the task is {kind}")
    try:
        # This also finds out at once whether the operator allows rules.
        installed = gateway.request("GET", _RULE_ROUTE).content
    except NotFound:
        if data is None:
            raise
    cohort, result, groups = ready_cohort(gateway), None, None
    if data is None:
        before = from_bytes(installed)
        examples, earlier = _kept_examples(before, cohort), find_sides(before.digest, state)
        keys, data = (earlier.trained_on, earlier.data) if earlier else (frozenset(), "")
    else:
        seen = Seen(source := open_source(data, state), cohort, state)
        # A sheet called `val.csv` has a test split alone.
        split, indices = seen.unseen("train" if len(source.targets("train")) else "test")
        surveyor = Surveyor(gateway, source, split, indices, progress)
        survey = surveyor.ask_everyone(cohort, "average", with_answers=True)
        if not (given := survey.examples()) or given.votes.cohort.identity != cohort.identity:
            raise Unavailable("a client changed its answers meanwhile; run this again")
        examples, result, groups = given, survey.result(), source.groups(split)[survey.indices]
        keys = frozenset(seen.keys(split, indices))
    note = f"(fitting on {len(examples.truths)} images)"
    rule, validation, unseen = fit_and_validate(examples, lambda done: progress(done, note), groups)
    note_fit(rule.digest, keys, data, state)
    calibration = gateway.json("GET", ROUTE, params={"rule": AUTO.name})
    content = to_bytes(replace(rule, revision=rules_revision(gateway)))
    gateway.request("PUT", _RULE_ROUTE, content=content)
    if validation.is_better and calibration["state"] != "none":
        _carry_calibration(gateway, calibration, rule, unseen, result, groups)
    return {
        "images": len(examples.truths),
        "clients": list(examples.votes.cohort.identity),
        "accuracy": {"learned": validation.accuracy, "auto": validation.rival_accuracy},
        "used_by_auto": validation.is_better,
    }


def _kept_examples(installed: Learned, cohort: Cohort) -> Examples:
    if gives_partial_scores(cohort).any():
        raise InvalidInput("a ridge client's answers depend on who else is in; pass --data")
    kept = installed.examples
    if new := sorted(cohort.identity.items() - kept.votes.cohort.identity.items()):
        raise InvalidInput(f"no answers are kept for {new[0][0]} as it answers now; pass --data")
    answers = dict(zip(kept.votes.cohort.identity, kept.votes.answers, strict=True))
    return Examples(cohort.votes([answers[name] for name in cohort.identity]), kept.truths)


def _carry_calibration(
    gateway: Transport,
    before: dict[str, Any],
    rule: Learned,
    unseen: Floats,
    result: Result | None,
    groups: Integers | None,
) -> None:
    """`auto` now stands for another rule, which its calibration says nothing about."""

    if not result or groups is None:
        return log.warning(
            "answers have no decision until `coinfer calibrate`, or a fit with --data"
        )
    votes, truths = rule.examples.votes, rule.examples.truths
    # No fit saw an image whose class the network lacks.
    probabilities = rule(votes).probabilities
    probabilities[votes.cohort.label_space.positions(truths) >= 0] = unseen
    result = replace(result, rule=rule.name, probabilities=probabilities, misfit=None)
    seen = Observations(votes.cohort, result, truths, groups)
    aims = Aims.model_validate(before | {"normal": own_task(gateway)["normal"] or ""})
    try:
        calibration, summary = calibrated_for(gateway, seen, aims)
    except InvalidInput as error:
        return log.warning("answers have no decision until `coinfer calibrate`: %s", error)
    content = Calibrations(AUTO.name, (calibration,)).to_bytes()
    gateway.request("PUT", ROUTE, content=content)
    log.info("calibrated `auto` again, on the answers of the cross-validation")
    for line in sure_lines(summary):
        log.info("%s", line)
