"""Calibrating a live network through its gateway."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.decisions import DECISIONS, SURE
from coinfer.core.labels import listed
from coinfer.datasets.source import Source, Split
from coinfer.decisions.calibration import Calibration, Decider
from coinfer.decisions.conformal import (
    Observations,
    calibrate,
    check_enough,
    decisions_on,
    group_shortage,
    held_positions,
)
from coinfer.errors import Unavailable
from coinfer.sdk.surveys import class_names, ready_cohort, rules_revision, survey_of_everyone
from coinfer.sdk.transport import Transport
from coinfer.strategies import Cohort

if TYPE_CHECKING:
    from coinfer.sdk.local import LocalEncoder

log = logging.getLogger(__name__)


def observe(
    gateway: Transport,
    cohort: Cohort,
    source: Source,
    split: Split,
    indices: Integers,
    rule: str,
    error: float,
    per_class: bool = False,
    *,
    progress: Callable[[float, str], None],
    encoder: "LocalEncoder | None" = None,
) -> tuple[Calibration, Observations]:
    """A calibration for `rule`, and what it was fitted on. Too few images are refused at once."""
    names, labels = class_names(gateway, source.labels), source.targets(split)[indices]
    targets = held_positions(cohort, names)[labels]
    check_enough(cohort, targets, error, per_class)
    if len(strangers := labels[targets < 0]):
        log.warning(
            "%d images are of classes that no client holds (%s); they can only be labelled wrong, "
            "and count against `sure`",
            len(strangers),
            listed([names[label] for label in np.unique(strangers)]),
        )
    asked = survey_of_everyone(
        gateway, cohort, source, split, indices, rule, False, progress, encoder
    )
    if asked.errors:
        raise Unavailable(asked.errors[rule])
    if not (results := asked.results()) or len(asked.bases) > 1:
        raise Unavailable("another rule was fitted meanwhile; run this again")
    seen = Observations(
        cohort,
        asked.bases.pop(),
        held_positions(cohort, asked.truths),
        results.on(cohort.label_space),
        results.familiarity,
        results.appearance,
        source.groups(split)[asked.indices],
    )
    calibration = calibrated_for(gateway, seen, error, per_class)
    if encoder and len(ready_cohort(gateway)) > len(cohort):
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


@dataclass(frozen=True)
class Summary:
    """What a calibration makes of the images that it was fitted on."""

    decisions: dict[str, float]
    """Each decision's share."""
    sure_accuracy: float | None
    never_sure: dict[str, str]

    @classmethod
    def of(cls, calibration: Calibration, seen: Observations) -> "Summary":
        codes = decisions_on(calibration, seen).codes
        shares = np.bincount(codes, minlength=len(DECISIONS)) / len(codes)
        right = (seen.probabilities.argmax(1) == seen.targets)[codes == SURE]
        return cls(
            decisions=dict(zip(DECISIONS[1:], shares[1:].tolist(), strict=True)),
            sure_accuracy=float(right.mean()) if len(right) else None,
            never_sure=Decider(calibration, seen.cohort).never_sure,
        )

    def sure_lines(self) -> list[str]:
        """How often `sure` is right, and each class that never is."""
        lines = [f"{name!r} is never `sure`: {why}." for name, why in self.never_sure.items()]
        if self.sure_accuracy is None:
            return ["No answer is `sure` on these images.", *lines]
        return [f"`sure` is right {self.sure_accuracy:.1%} of the time on these images.", *lines]
