"""Cohorts for tests of the rules."""

from coinfer.core.spec import ClientStatus, ModelSpec, Scale
from coinfer.strategies import RULES, Cohort

STATELESS = [name for name, rule in RULES.items() if not rule.fitted and name != "sum"]


def client(name, labels, counts, scale=None):
    model = ModelSpec(tuple(labels), tuple(counts), scale=scale or Scale())
    return ClientStatus(name, "ready", 1, model=model)


def votes(*pairs):
    """From a (client, answer) for each."""
    return Cohort([status for status, _ in pairs]).votes([answer for _, answer in pairs])
