"""The table of rules. `RULES[name](cohort.votes(answers))` combines a query's answers."""

from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.head import Head
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.ridge.sum import Sum
from coinfer.strategies.rule import REVISION, Auto, Combined, Rule, Unfitted
from coinfer.strategies.voting import weighted
from coinfer.strategies.voting.blend import Blend
from coinfer.strategies.voting.evidence import Evidence
from coinfer.strategies.voting.learned import Learned
from coinfer.strategies.voting.means import MeansHead
from coinfer.strategies.voting.robust import Robust

__all__ = [
    "AUTO",
    "HEADS",
    "REVISION",
    "RULES",
    "Cohort",
    "Combined",
    "Rule",
    "Votes",
    "rule_table",
]

_TABLE = (
    weighted.WeightedMean("average", weighted.equal),
    weighted.WeightedMean("confidence", weighted.confidence),
    weighted.WeightedMean("softmax", weighted.softmax),
    weighted.WeightedMean("entropy", weighted.entropy),
    Sum(),
    Evidence(),
    Blend(),
    Robust(),
    Unfitted(Learned.name),
)


def rule_table(*fitted: Rule) -> dict[str, Rule]:
    """Every rule by name. `auto` takes the first that suits a cohort, and fitted ones go first."""
    return {rule.name: rule for rule in (Auto([*fitted, *_TABLE]), *_TABLE, *fitted)}


RULES = rule_table()
AUTO = RULES[Auto.name]
HEADS: dict[str, type[Head]] = {head.kind: head for head in (RidgeHead, MeansHead)}
