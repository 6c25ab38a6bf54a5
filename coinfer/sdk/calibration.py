"""Calibrating a live network through its gateway."""

import logging
import textwrap
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from coinfer.core.kinds import ANOMALY, MULTI_LABEL
from coinfer.core.labels import listed
from coinfer.datasets.probes import WithProbes
from coinfer.datasets.source import Split
from coinfer.decisions.anomaly.fitting import PROBE
from coinfer.decisions.calibration import (
    RECEIPT_DIGITS,
    Aims,
    Calibration,
    Calibrations,
    LabelledImages,
)
from coinfer.decisions.cases import calibrate
from coinfer.decisions.kinds import KINDS
from coinfer.decisions.observations import (
    Observations,
    held_positions,
)
from coinfer.errors import InvalidInput, Unavailable
from coinfer.evaluation.calibration_summary import summary_of
from coinfer.evaluation.overlap import note_calibration
from coinfer.evaluation.unseen import Seen
from coinfer.sdk.surveys import (
    Progress,
    Surveyor,
    evenly_spread,
    local_encoder,
    open_for,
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
PROBES = 24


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
    source, encoder = open_for(gateway, data, state), local_encoder(gateway, local)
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
    note_calibration(calibration, source, surveyor.split, surveyor.indices, state)
    reply = gateway.json("PUT", ROUTE, content=Calibrations(rule, (calibration,)).to_bytes())
    summary["kept"] = kept_for(gateway, rule, calibration)
    if calibration.kind == MULTI_LABEL:
        # The task may list findings that no site labels.
        summary["unlabelled"] = gateway.json("GET", ROUTE, params={"rule": rule})["missing_classes"]
        summary["cleared"] = 0.0 if summary["unlabelled"] else summary["cleared"]
    return {"rule": rule, **summary, **reply}


def observe(
    surveyor: Surveyor, cohort: Cohort, rule: str, aims: Aims, keep: Sequence[str]
) -> tuple[Calibration, dict[str, Any]]:
    """A calibration for `rule`, and its summary. Too few images are refused at once."""
    gateway, source, split = surveyor.gateway, surveyor.source, surveyor.split
    kind, truths = KINDS[source.options.kind], [surveyor.truths[i] for i in surveyor.indices]
    normal = own_task(gateway)["normal"] or ""
    kind.check_enough(cohort, truths, aims := aims.model_copy(update={"normal": normal}))
    if normal and held_positions(cohort, [normal])[0] < 0:
        raise InvalidInput(
            f"no client holds the task's normal class {normal!r}; they have "
            f"{listed(cohort.labels)}, so have the operator name one of those"
        )
    if warning := kind.about_unheld(cohort, truths):
        log.warning("%s", warning)
    if source.options.kind == ANOMALY:
        surveyor = _with_probes(surveyor)
        source = surveyor.source
    asked = surveyor.ask_everyone(cohort, rule, keep=keep)
    if asked.errors:
        raise Unavailable(asked.errors[rule])
    if not (result := asked.result(cohort.label_space)) or len(asked.bases) > 1:
        raise Unavailable("another rule was fitted meanwhile; run this again")
    cases = surveyor.cases(asked.indices)
    cases = cases if len(set(cases)) < len(cases) else []
    seen = Observations(cohort, result, asked.truths, source.groups(split)[asked.indices], cases)
    calibration, summary = calibrated_for(gateway, seen, aims)
    if surveyor.encoder and len(ready_cohort(gateway)) > len(cohort):
        log.warning("some clients take pixels, so this calibration holds for --local queries alone")
        calibration = calibration.model_copy(update={"local": True})
    if receipts := asked.receipts():
        calibration = calibration.model_copy(update={"labelled": _labelled(seen, receipts)})
    return calibration, summary


def _with_probes(surveyor: Surveyor) -> Surveyor:
    """With some images that are not good, by which later sites are screened."""
    source, split, indices = surveyor.source, surveyor.split, surveyor.indices
    originals = evenly_spread(indices[source.is_good(split)[indices]], PROBES)
    probing = WithProbes(source, split, originals, PROBE)
    return replace(surveyor, source=probing, indices=np.r_[indices, probing.probes])


def _labelled(seen: Observations, receipts: Sequence[str]) -> LabelledImages:
    """An image that was asked about in tiles has a receipt for each, and so a row."""
    each = [textwrap.wrap(own, RECEIPT_DIGITS) for own in receipts]
    images = np.repeat(np.arange(len(each)), list(map(len, each)))
    rows = seen.of_rows(images)
    return LabelledImages(
        receipts=tuple(chain.from_iterable(each)),
        truths=tuple(rows.truths),
        # A group's number tells nothing of its patient.
        groups=np.unique(rows.groups, return_inverse=True)[1].tolist(),
        cases=tuple(rows.cases),
        tiled=images.tolist() if len(images) > len(each) else (),
    )


def calibrated_for(
    gateway: Transport, seen: Observations, aims: Aims
) -> tuple[Calibration, dict[str, Any]]:
    """A calibration for the revision of the rules that gave the answers, and its summary."""
    (kind := KINDS[seen.result.kind]).check_enough(seen.cohort, seen.truths, aims)
    fit = calibrate(seen, aims)
    if shortage := kind.group_shortage(seen, aims):
        log.warning("%s", shortage)
    calibration = fit.calibration.model_copy(update={"revision": rules_revision(gateway)})
    return calibration, summary_of(fit, seen)


def kept_for(gateway: Transport, rule: str, calibration: Calibration) -> list[str]:
    """What the aggregators keep of a calibration's images, once they have stored it."""
    end = time.monotonic() + _LOADING_SECONDS
    while calibration.labelled and time.monotonic() < end:
        sets = gateway.json("GET", ROUTE, params={"rule": rule})["kept"]
        if calibration.labelled.id in sets:
            return str(sets[calibration.labelled.id]).split()
        time.sleep(0.1)
    return []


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
