"""The table of attacks. Each is a pure function from what was observed to scores [images].

A higher score means "was in the training set".
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from coinfer.audit.attacks import calibrated, distances, logistic, moment, thresholds
from coinfer.audit.attacks.observed import Observed
from coinfer.core.arrays import Floats


@dataclass(frozen=True)
class Attack:
    score: Callable[[Observed], Floats | None]
    """The attack itself. It gives None where it has nothing to go on."""
    spread: float = 1.0
    """How much wider its AUC varies by chance than that of independent scores."""


ATTACKS = {
    "posterior": Attack(thresholds.posterior),
    "loss": Attack(thresholds.loss),
    "entropy": Attack(thresholds.entropy),
    # Out of fold, each pair of images helps to score the other, which doubles the variance.
    "logistic": Attack(logistic.logistic, spread=math.sqrt(2)),
    "label": Attack(thresholds.label),
    "confidence": Attack(thresholds.confidence),
    "evidence": Attack(thresholds.evidence),
    "exit": Attack(thresholds.exit_taken),
    "timing": Attack(thresholds.timing),
    "lira": Attack(calibrated.lira),
    "rmia": Attack(calibrated.rmia),
    "moment": Attack(moment.moment),
    "moment-lira": Attack(moment.moment_lira),
    **{name: Attack(distances.attack(name)) for name in distances.NAMES},
}


def run_attacks(observed: Observed) -> dict[str, Floats]:
    """The scores of every attack that applies."""
    names = ATTACKS if observed.closeness is None else (*distances.NAMES, "logistic")
    scores = {name: ATTACKS[name].score(observed) for name in names}
    return {name: values for name, values in scores.items() if values is not None}
