"""An audit of every step of a noisy release, by canaries (after Nasr and others, 2023).

A made-up image, the canary, is in half of many releases. An attacker who knows all other images,
and sees the result of each step, guesses which. Few errors refute a small ε.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from dp_accounting.gaussian_mechanism import get_epsilon_gaussian
from scipy.special import ndtri
from scipy.stats import beta

from coinfer.core.arrays import Floats, unit_length
from coinfer.privacy.noise import Entropy, GaussianSteps
from coinfer.strategies.ridge.release import Images, released

_TRIAL_RELEASES = 50


class _Watched(GaussianSteps):
    """Notes what goes into each step and what comes out. With `results`, it replays those."""

    def __init__(self, sigma: float, entropy: Entropy, results: list[Floats] | None = None) -> None:
        super().__init__(sigma, entropy)
        self.steps: list[tuple[float, float]] = []
        """The share and the sensitivity of each."""
        self.exact: list[Floats] = []
        self.results, self._replays = results or [], results is not None

    def release(self, values: Floats, share: float, sensitivity: float = 1.0) -> Floats:
        if self._replays:
            self.left -= share
        else:
            self.results.append(super().release(values, share, sensitivity))
        self.steps.append((share, sensitivity))
        self.exact.append(values)
        return self.results[len(self.exact) - 1]


def epsilon_from_errors(
    false_alarms: int, misses: int, each: int, delta: float, level: float = 0.05
) -> float:
    """The least ε of a Gaussian mechanism that allows so few errors in `each` releases a side."""
    errors = np.array([false_alarms, misses]).clip(0, each - 1)
    separation = -ndtri(beta.ppf(1 - level / 2, errors + 1, each - errors)).sum()
    return float(get_epsilon_gaussian(1 / separation, delta)) if separation > 0 else 0.0


def audit_release(
    site: Images, sigma: float, canaries: int, delta: float, random: np.random.Generator
) -> float:
    """A lower bound on the ε of a site's release at 95% confidence, from so many releases."""
    # Far from the others, it moves every step by as much as the clipping lets it.
    canary = -unit_length(site.features.mean(0, keepdims=True))
    planted = replace(
        site,
        features=np.vstack([site.features, canary]),
        targets=np.append(site.targets, site.targets[0]),
        weights=np.append(site.weights, 1.0),
    )

    def watched(images: Images, results: list[Floats] | None = None) -> _Watched:
        released(images, steps := _Watched(sigma, random.bytes, results))
        return steps

    # Each step counts by the noise that it really has, so one that has none gives the canary away.
    squares: dict[tuple[int, float], list[float]] = {}
    for trial in (watched(site) for _ in range(_TRIAL_RELEASES)):
        for place, (share, sensitivity) in enumerate(trial.steps):
            noise = (trial.results[place] - trial.exact[place]) / sensitivity
            squares.setdefault((place, share), []).append(float(np.square(noise).mean()))
    variances = {step: np.mean(each) + 1e-12 for step, each in squares.items()}

    def log_odds(seen: _Watched, other: _Watched) -> Iterator[float]:
        """For the images that were used, against the others."""
        for place, (share, sensitivity) in enumerate(seen.steps):
            own, others = (np.square(seen.results[place] - w.exact[place]) for w in (seen, other))
            variance = variances.get((place, share), sigma**2 / share) * sensitivity**2
            yield float((others - own).sum() / variance)

    def errors(used: Images, unused: Images) -> int:
        runs = (watched(used) for _ in range(canaries // 2))
        return sum(sum(log_odds(run, watched(unused, run.results))) <= 0 for run in runs)

    return epsilon_from_errors(errors(site, planted), errors(planted, site), canaries // 2, delta)
