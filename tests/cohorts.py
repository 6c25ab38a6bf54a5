"""Cohorts for tests of the rules."""

import numpy as np

from coinfer.core.spec import ClientStatus, ModelSpec, Scale
from coinfer.strategies import RULES, Cohort
from coinfer.strategies.ridge.algebra import SCALE

STATELESS = [
    name
    for name, rule in RULES.items()
    if not rule.fitted and name not in ("sum", "findings", "nearest")
]


def client(name, labels, counts, scale=None):
    model = ModelSpec(tuple(labels), tuple(counts), scale=scale or Scale())
    return ClientStatus(name, "ready", 1, model=model)


def votes(*pairs):
    """From a (client, answer) for each."""
    return Cohort([status for status, _ in pairs]).votes([answer for _, answer in pairs])


def weights(result):
    """[clients, images], of a result that was explained."""
    return np.array([vote.weights for vote in result.votes])


def ridge_model(counts, labels=None, noise=0.0, width=12):
    labels = tuple(labels or map(str, range(len(counts))))
    ridge = {"score": "partial", "strategy": "ridge", "noise": noise, "width": width}
    return ModelSpec(labels, tuple(counts), scale=SCALE, **ridge)
