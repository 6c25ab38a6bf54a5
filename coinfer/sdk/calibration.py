"""Calibrating a live network through its gateway."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from coinfer.core.decisions import CLEARED, DECISIONS, SURE
from coinfer.core.labels import LabelSpace, listed
from coinfer.datasets.catalog import open_source
from coinfer.datasets.source import Split
from coinfer.decisions.calibration import Aims, Calibration, Calibrations, LabelledImages
from coinfer.decisions.conformal import Fit, calibrate
from coinfer.decisions.observations import (
    Observations,
    check_enough,
    group_shortage,
    held_positions,
    images_needed,
)
from coinfer.errors import InvalidInput, Unavailable
from coinfer.evaluation.unseen import Seen
from coinfer.sdk.surveys import (
    Progress,
    Surveyor,
    local_encoder,
    own_task,
    ready_cohort,
    rules_revision,
)
from coinfer.sdk.transport import Transport
from coinfer.strategies import Cohort

log = logging.getLogger(__name__)

ROUTE = "/v1/calibration"
EVERYTHING = ("answers", "features", "pixels")
_LOADING_SECONDS = 15


def calibrate_task(
    gateway: Transport,
    data: str,
    progress: Progress,
    *,
    error: float,
    miss: float,
    per_class: bool,
    balanced: bool,
    keep: bool,
    rule: str,
    split: Split | None,
    state: Path,
    local: bool,
) -> dict[str, Any]:
    """Calibrate a rule on images that no client trained on, and install that. Gives a summary."""
    for flag, share in [("--error", error), ("--miss", miss)]:
        if not 0 < share < 1:
            raise InvalidInput(f"{flag} must be above 0 and below 1, such as 0.05 for 5%")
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
    aims = Aims(error=error, miss=miss, per_class=per_class, balanced=balanced)
    kept = EVERYTHING if keep else ("answers",) if local else ("answers", "features")
    calibration, summary = observe(surveyor, cohort, rule, aims, kept)
    reply = gateway.json("PUT", ROUTE, content=Calibrations(rule, (calibration,)).to_bytes())
    return {"rule": rule, **summary, "kept": kept_for(gateway, rule, calibration), **reply}


def observe(
    surveyor: Surveyor, cohort: Cohort, rule: str, aims: Aims, keep: Sequence[str]
) -> tuple[Calibration, dict[str, Any]]:
    """A calibration for `rule`, and its summary. Too few images are refused at once."""
    gateway, source, split = surveyor.gateway, surveyor.source, surveyor.split
    names, labels = surveyor.classes, source.targets(split)[surveyor.indices]
    targets = held_positions(cohort, names)[labels]
    check_enough(cohort, targets, aims.error, aims.per_class)
    normal = own_task(gateway)["normal"] or ""
    if normal and held_positions(cohort, [normal])[0] < 0:
        raise InvalidInput(
            f"no client holds the task's normal class {normal!r}; they have "
            f"{listed(cohort.labels)}, so have the operator name one of those"
        )
    if len(strangers := labels[targets < 0]):
        log.warning(
            "%d images are of classes that no client holds (%s); they can only be labelled wrong, "
            "and count against `sure`",
            len(strangers),
            listed([names[label] for label in np.unique(strangers)]),
        )
    asked = surveyor.ask_everyone(cohort, rule, keep=keep)
    if asked.errors:
        raise Unavailable(asked.errors[rule])
    if not (result := asked.result(cohort.label_space)) or len(asked.bases) > 1:
        raise Unavailable("another rule was fitted meanwhile; run this again")
    seen = Observations(cohort, result, asked.truths, source.groups(split)[asked.indices])
    calibration, summary = calibrated_for(gateway, seen, aims.model_copy(update={"normal": normal}))
    if surveyor.encoder and len(ready_cohort(gateway)) > len(cohort):
        log.warning("some clients take pixels, so this calibration holds for --local queries alone")
        calibration = calibration.model_copy(update={"local": True})
    if receipts := asked.receipts():
        # A group's number tells nothing of its patient.
        groups = np.unique(seen.groups, return_inverse=True)[1].tolist()
        labelled = LabelledImages(
            receipts=tuple(receipts), truths=tuple(asked.truths), groups=groups
        )
        calibration = calibration.model_copy(update={"labelled": labelled})
    return calibration, summary


def calibrated_for(
    gateway: Transport, seen: Observations, aims: Aims
) -> tuple[Calibration, dict[str, Any]]:
    """A calibration for the revision of the rules that gave the answers, and its summary."""
    check_enough(seen.cohort, seen.targets, aims.error, aims.per_class)
    fit = calibrate(seen, aims)
    if shortage := group_shortage(seen, aims):
        log.warning("%s", shortage)
    calibration = fit.calibration.model_copy(update={"revision": rules_revision(gateway)})
    return calibration, _summary(fit, seen)


def kept_for(gateway: Transport, rule: str, calibration: Calibration) -> list[str]:
    """What the aggregators keep of a calibration's images, once they have stored it."""
    end = time.monotonic() + _LOADING_SECONDS
    while calibration.labelled and time.monotonic() < end:
        sets = gateway.json("GET", ROUTE, params={"rule": rule})["kept"]
        if calibration.labelled.id in sets:
            return str(sets[calibration.labelled.id]).split()
        time.sleep(0.1)
    return []


def _summary(fit: Fit, seen: Observations) -> dict[str, Any]:
    """What a calibration makes of the images that it was fitted on."""
    calibration, result = fit.calibration, fit.result
    assert result.decisions is not None
    shares = np.bincount(result.decisions, minlength=len(DECISIONS)) / len(seen.targets)
    right = (result.probabilities.argmax(1) == seen.targets)[result.decisions == SURE]
    is_normal = LabelSpace([calibration.normal]).positions(seen.truths) == 0
    cleared = None if result.flags is None else result.flags[is_normal] == CLEARED
    images = np.bincount(seen.targets[seen.targets >= 0], minlength=len(seen.cohort.labels))
    same = {*Aims.model_fields, "images", "temperature", "levels", "flag_level"}
    return {
        "clients": list(calibration.clients),
        "decisions": dict(zip(DECISIONS[1:], shares[1:].tolist(), strict=True)),
        "sure_accuracy": float(right.mean()) if len(right) else None,
        "never_sure": fit.decider.never_sure,
        "class_images": dict(zip(seen.cohort.labels, images.tolist(), strict=True)),
        "cleared": None if cleared is None or not len(cleared) else float(cleared.mean()),
        **calibration.model_dump(include=same),
    }


def sure_lines(summary: dict[str, Any]) -> list[str]:
    """What the flag finds, how often `sure` is right, and each class that never is."""
    lines, normal = [], summary["normal"]
    if summary["flag_level"] is not None:
        lines.append(f"The flag finds {summary['flag_level']:.1%} of what is not {normal!r}.")
        if summary["flag_level"] < 1 - summary["miss"]:
            lines[-1] += f" For --miss, it needs {images_needed(summary['miss'])} such images."
        if summary["cleared"] is not None:
            lines[-1] += f" It clears {summary['cleared']:.1%} of the images that are."
    elif normal:
        lines.append(f"Every image is {normal!r}, so the flag clears nothing; add some others.")
    if summary["sure_accuracy"] is None:
        lines.append("No answer is `sure` on these images.")
    else:
        lines.append(f"`sure` is right {summary['sure_accuracy']:.1%} of the time on these images.")
    return lines + [
        f"{name!r} is never `sure`: {why}." for name, why in summary["never_sure"].items()
    ]


def kept_line(kept: Sequence[str]) -> str:
    """What the aggregators keep of a calibration's images, and what follows from that."""
    if inputs := " and ".join(form for form in kept if form != "answers"):
        return (
            f"The aggregators keep these images' {inputs}, and send them to sites that join later, "
            "to screen those and stay calibrated; `coinfer calibrate --remove` erases them."
        )
    if kept:
        return (
            "The aggregators keep only the clients' answers, so no site is screened, and a join, "
            "or a ridge site's leave, makes the calibration stale; --keep keeps the images too."
        )
    return (
        "The aggregators could keep nothing of these images, so any change of members makes the "
        "calibration stale; that needs the role admin, and at most 256 MB of images and answers."
    )
