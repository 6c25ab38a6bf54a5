"""The tables of strategies and rules. `RULES[name](cohort.votes(answers))` combines answers."""

from coinfer.core.spec import ModelSpec
from coinfer.errors import unknown_name
from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.findings.strategy import Findings
from coinfer.strategies.patches.strategy import Patches
from coinfer.strategies.ridge.strategy import Ridge
from coinfer.strategies.rule import REVISION, Auto, Rule
from coinfer.strategies.strategy import Strategy
from coinfer.strategies.voting.strategy import Voting

__all__ = ["AUTO", "HEADS", "REVISION", "RULES", "STRATEGIES", "Cohort", "Rule", "Votes"]

STRATEGIES: dict[str, Strategy] = {
    each.name: each for each in (Voting(), Ridge(), Findings(), Patches())
}
HEADS = {strategy.head.kind: strategy for strategy in STRATEGIES.values()}
"""The strategy of each kind of head."""


def strategy_of(model: ModelSpec) -> Strategy:
    if model.strategy not in STRATEGIES:
        raise unknown_name("strategy", model.strategy, STRATEGIES)
    return STRATEGIES[model.strategy]


def rule_table(*fitted: Rule) -> dict[str, Rule]:
    """Every rule by name.

    `auto` takes the first that suits a cohort: a fitted one, or else one of the latest strategy.
    """
    listed = [rule for strategy in STRATEGIES.values() for rule in strategy.rules]
    preferred = [rule for strategy in reversed(STRATEGIES.values()) for rule in strategy.rules]
    return {rule.name: rule for rule in (Auto([*fitted, *preferred]), *listed, *fitted)}


RULES = rule_table()
AUTO = RULES[Auto.name]
