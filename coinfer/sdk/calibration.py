"""Calibrating a live network through its gateway."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from coinfer.core.decisions import DECISIONS, SURE
from coinfer.core.labels import listed
from coinfer.datasets.catalog import open_source
from coinfer.datasets.source import Split
from coinfer.decisions.calibration import Calibration, Calibrations, Decider
from coinfer.decisions.conformal import (
    Observations,
    calibrate,
    check_enough,
    decisions_on,
    group_shortage,
    held_positions,
)
from coinfer.errors import InvalidInput, Unavailable
from coinfer.evaluation.unseen import Seen
from coinfer.sdk.surveys import Progress, Surveyor, local_encoder, ready_cohort, rules_revision
from coinfer.sdk.transport import Transport
from coinfer.strategies import Cohort

log = logging.getLogger(__name__)

ROUTE = "/v1/calibration"


def calibrate_task(
    gateway: Transport,
    data: str,
    progress: Progress,
    *,
    error: float,
    per_class: bool,
    rule: str,
    split: Split | None,
    state: Path,
    local: bool,
) -> dict[str, Any]:
    """Calibrate a rule on images that no client trained on, and install that. Gives a summary."""
    if not 0 < error < 1:
        raise InvalidInput("--error must be above 0 and below 1, such as 0.05 for 5%")
    rule = gateway.json("GET", ROUTE, params={"rule": rule})["rule"]
    if "rules" not in gateway.json("GET", "/v1/account")["allowed"]:
        # Before any work, the gateway's own refusal says what this caller lacks.
        gateway.request("PUT", ROUTE)
    source, encoder = open_source(data, state), local_encoder(gateway, local)
    cohort = ready_cohort(gateway, local)
    fits = {each["name"]: each["fit"] for each in gateway.json("GET", "/v1/rules")["rules"]}
    known = Seen(source, cohort, state, fits[rule])
    if not split and not known.has_held_out and len(source.targets("test")):
        log.warning("taking the test split, so `coinfer evaluate` will need other images")
        split = "test"
    surveyor = Surveyor(gateway, source, *known.unseen(split or "train"), progress, encoder)
    calibration, seen = observe(surveyor, cohort, rule, error, per_class)
    reply = gateway.json("PUT", ROUTE, content=Calibrations(rule, (calibration,)).to_bytes())
    return {
        "rule": rule,
        "clients": list(calibration.clients),
        **summarise(calibration, seen),
        **calibration.model_dump(include={"images", "error", "per_class", "temperature"}),
        **reply,
    }


def observe(
    surveyor: Surveyor, cohort: Cohort, rule: str, error: float, per_class: bool = False
) -> tuple[Calibration, Observations]:
    """A calibration for `rule`, and what it was fitted on. Too few images are refused at once."""
    gateway, source, split = surveyor.gateway, surveyor.source, surveyor.split
    names, labels = surveyor.classes, source.targets(split)[surveyor.indices]
    targets = held_positions(cohort, names)[labels]
    check_enough(cohort, targets, error, per_class)
    if len(strangers := labels[targets < 0]):
        log.warning(
            "%d images are of classes that no client holds (%s); they can only be labelled wrong, "
            "and count against `sure`",
            len(strangers),
            listed([names[label] for label in np.unique(strangers)]),
        )
    asked = surveyor.ask_everyone(cohort, rule)
    if asked.errors:
        raise Unavailable(asked.errors[rule])
    if not (result := asked.result(cohort.label_space)) or len(asked.bases) > 1:
        raise Unavailable("another rule was fitted meanwhile; run this again")
    seen = Observations(
        cohort,
        result.rule,
        held_positions(cohort, asked.truths),
        result.probabilities,
        result.familiarity,
        result.appearance,
        source.groups(split)[asked.indices],
    )
    calibration = calibrated_for(gateway, seen, error, per_class)
    if surveyor.encoder and len(ready_cohort(gateway)) > len(cohort):
        log.warning("some clients take pixels, so this calibration holds for --local queries alone")
        calibration = calibration.model_copy(update={"local": True})
    return calibration, seen


def calibrated_for(
    gateway: Transport, seen: Observations, error: float, per_class: bool
) -> Calibration:
    """A calibration for the revision of the rules that gave the answers."""
    calibration = calibrate(seen, error, per_class)
    if shortage := group_shortage(seen, error, per_class):
        log.warning("%s", shortage)
    return calibration.model_copy(update={"revision": rules_revision(gateway)})


def summarise(calibration: Calibration, seen: Observations) -> dict[str, Any]:
    """What a calibration makes of the images that it was fitted on."""
    codes = decisions_on(calibration, seen).codes
    shares = np.bincount(codes, minlength=len(DECISIONS)) / len(codes)
    right = (seen.probabilities.argmax(1) == seen.targets)[codes == SURE]
    return {
        "decisions": dict(zip(DECISIONS[1:], shares[1:].tolist(), strict=True)),
        "sure_accuracy": float(right.mean()) if len(right) else None,
        "never_sure": Decider(calibration, seen.cohort).never_sure,
    }


def sure_lines(summary: dict[str, Any]) -> list[str]:
    """How often `sure` is right, and each class that never is."""
    lines = [f"{name!r} is never `sure`: {why}." for name, why in summary["never_sure"].items()]
    if summary["sure_accuracy"] is None:
        return ["No answer is `sure` on these images.", *lines]
    return [f"`sure` is right {summary['sure_accuracy']:.1%} of the time on these images.", *lines]
