"""Which of a rule's calibrations holds for the clients that answered a query."""

from collections.abc import Callable, Iterator

from coinfer.core.class_list import ClassList
from coinfer.core.labels import label_key
from coinfer.decisions.calibration import Calibration, Calibrations
from coinfer.decisions.cases import decider_of
from coinfer.decisions.deciding import UNCALIBRATED, Match
from coinfer.strategies import Cohort, strategy_of
from coinfer.strategies.rule import REVISION, Rule

Refit = Callable[[Calibration, Match], Match]
"""A calibration that was fitted again for these clients, or else the stored one's match."""


def classes_of(calibration: Calibration, listed: ClassList | None) -> list[str]:
    """The classes that were held when it was made, as the task's list now names them."""
    names = map(listed.name_of, calibration.cuts) if listed else calibration.cuts
    return list(dict.fromkeys(filter(None, names)))


def is_about(calibration: Calibration, cohort: Cohort, listed: ClassList | None) -> bool:
    """False if they have no class in common, as when a state folder has served other data."""
    if cohort and strategy_of(cohort.models[0]).kind != calibration.kind:
        return False
    return bool((cohort.label_space.positions(classes_of(calibration, listed)) >= 0).any())


def best_match(
    calibrations: Calibrations,
    cohort: Cohort,
    basis: Rule,
    normal: str,
    listed: ClassList | None,
    trouble: str,
    refit: Refit,
) -> Match:
    """The first that is current, the operator's before an automatic one, or else a stale one.

    `trouble` makes each stale as it is stored.
    """

    def matches() -> Iterator[Match]:
        for each in sorted(calibrations.every, key=lambda each: each.automatic):
            if is_about(each, cohort, listed):
                stored = _stored(calibrations.rule, each, cohort, basis, normal)
                stored = stored.stale(trouble) if trouble else stored
                is_as_asked = label_key(each.normal) == label_key(normal)
                yield (
                    stored
                    if stored.status.state == "current" and is_as_asked
                    else refit(each, stored)
                )

    stale = []
    for match in matches():
        if match.status.state == "current":
            return match
        stale.append(match)
    return min(stale, key=lambda match: not match.decider, default=UNCALIBRATED)


def _stored(rule: str, calibration: Calibration, cohort: Cohort, basis: Rule, normal: str) -> Match:
    """One that was made for other clients still serves, as stale. One for another rule cannot."""
    decider = decider_of(calibration, cohort, normal)
    if calibration.basis != basis.name:
        reason = f"`{rule}` stood for `{calibration.basis}` then, and stands for `{basis.name}` now"
        return Match(decider.status(reason))
    if calibration.fit not in ("", basis.digest):
        # A replica may have the calibration of one fit, and another fit.
        return Match(decider.status(f"`{basis.name}` has been fitted again"))
    if (reason := cohort.changes_since(calibration.clients)) and calibration.local:
        reason += "; it was made with --local, which asks only the clients that take features"
    if not reason and calibration.revision != REVISION:
        reason = "it was made under another revision of the rules"
    if not reason and calibration.partial:
        reason = "it was made while some clients did not answer"
    return Match(decider.status(reason), decider)
