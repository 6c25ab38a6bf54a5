"""An audit of a noisy release in one run (Steinke, Nasr and Jagielski, 2023).

A coin decides for each of many made-up images, the canaries, whether it is trained on. An attacker
who knows all else guesses the coins from the release. Right guesses bound ε from below.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom

from coinfer.core.arrays import Floats, Integers
from coinfer.strategies.ridge.algebra import GRAM_SHARE, SUMS_SHARE
from coinfer.strategies.ridge.head import RidgeHead

_GUESSED_SHARES = (0.02, 0.2, 0.9)
_HIGHEST_EPSILON = 30.0


def epsilon_from_guesses(
    canaries: int, guesses: int, right: int, delta: float, level: float = 0.05
) -> float:
    """The largest ε that so many right guesses refute at `level`, by the paper's Corollary 5.4."""

    def excess(epsilon: float) -> float:
        guessing, short = binom(guesses, expit(epsilon)), np.arange(1, right + 1)
        nearly = np.max(guessing.pmf(right - short).cumsum() / short, initial=0)
        return float(guessing.sf(right - 1) + 2 * canaries * delta * nearly - level)

    return float(brentq(excess, 0, _HIGHEST_EPSILON, xtol=1e-4)) if excess(0) < 0 else 0.0


def audit_release(
    release: Callable[[Floats, Integers], RidgeHead],
    features: Floats,
    targets: Integers,
    canaries: int,
    delta: float,
    random: np.random.Generator,
    level: float = 0.05,
) -> float:
    """A lower bound on the ε of `release`, for `features: [images, width]` and their `targets`."""
    width, held = features.shape[1], np.unique(targets)
    # Random directions are the worst case: each moves the release fully, and hides no other.
    made = random.standard_normal((canaries, width))
    made /= np.linalg.norm(made, axis=1, keepdims=True)
    classes, included = random.choice(held, canaries), random.random(canaries) < 0.5
    head = release(np.vstack([features, made[included]]), np.append(targets, classes[included]))

    known = RidgeHead.fit(features, targets, len(head.counts))
    every = RidgeHead.fit(made, classes, len(head.counts))
    moment = head.gram - known.gram - every.gram / 2
    sums = head.sums - known.sums - every.sums / 2
    # Each part counts by the inverse of its variance, from the noise and from the other canaries.
    variance = 2 * float(head.noise) ** 2
    by_moment = ((made @ moment) * made).sum(1) / (variance + canaries / width**2)
    by_sums = (made * sums.T[classes]).sum(1) / (
        variance * GRAM_SHARE / SUMS_SHARE + canaries / (4 * len(held) * width)
    )
    ranked = included[np.argsort(by_moment + by_sums)]

    def bound(share: float) -> float:
        side = math.ceil(share * canaries / 2)
        right = int((~ranked[:side]).sum() + ranked[-side:].sum())
        return epsilon_from_guesses(canaries, 2 * side, right, delta, level / len(_GUESSED_SHARES))

    return max(map(bound, _GUESSED_SHARES))
