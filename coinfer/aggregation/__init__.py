"""The table of rules. A rule is a pure function from `Votes` to a `Combined` answer.

`learned` is the one rule with state, so it stands apart: see `learned.Learned`.
"""

from collections.abc import Callable

from coinfer.aggregation import auto, blend, evidence, robust, weighted
from coinfer.aggregation.votes import Combined, Votes

REVISION = 2
"""Raise this when a rule changes its result, so that the lab scores its kept answers again."""

RULES: dict[str, Callable[[Votes], Combined]] = {
    "auto": auto.auto,
    "average": weighted.average,
    "confidence": weighted.confidence,
    "softmax": weighted.softmax,
    "entropy": weighted.entropy,
    "evidence": evidence.evidence,
    "blend": blend.blend,
    "robust": robust.robust,
}
