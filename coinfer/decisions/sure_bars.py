"""Which answers with one candidate may be called `sure`, so that `sure` keeps to the error.

Coverage does not see to that: the misses gather among the answers with one candidate, and in some
classes more than in others.
"""

import math

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.decisions.numerics import binomial_tails

_SIGNIFICANCE = 0.1
_JEFFREYS, _LAPLACE = 0.5, 1.0
"""Wrong answers that are added to those seen. A bar that the answers chose gets the larger."""


def sure_bars(
    labels: Integers, probabilities: Floats, wrong: Mask, error: float
) -> dict[int, float]:
    """The least probability of a `sure` label, for each class that needs one; ∞ if none will do.

    The arrays, each [answers], describe the answers that have one candidate. A class gets a bar if
    it is wrong beyond chance, and then the worst of the others do, until all together keep to the
    error.
    """
    answers, misses = np.bincount(labels), np.bincount(labels, wrong)
    chances = [binomial_tails(n, error)[int(k)] for n, k in zip(answers, misses, strict=True)]
    beyond_chance = np.array(chances) < _SIGNIFICANCE
    worst_first = np.lexsort([error * answers - misses, ~beyond_chance])
    sure, bars = np.ones(len(labels), bool), {}
    for label in worst_first[answers[worst_first] > 0].tolist():
        if not beyond_chance[label] and wrong[sure].sum() + _JEFFREYS <= error * (sure.sum() + 1):
            break
        own = labels == label
        bars[label] = _lowest_bar(probabilities[own], wrong[own], error)
        sure[own] = probabilities[own] >= bars[label]
    return bars


def _lowest_bar(probabilities: Floats, wrong: Mask, error: float) -> float:
    order = probabilities.argsort()
    ascending, misses_from = probabilities[order], wrong[order][::-1].cumsum()[::-1]
    # An equal probability must pass, however the next batch is rounded.
    bars = ascending * (1 - 1e-4)
    first = np.searchsorted(ascending, bars)
    kept = misses_from[first] + _LAPLACE <= error * (len(bars) - first + 1) + 1e-9
    return float(bars[kept.argmax()]) if kept.any() else math.inf
