"""The one noisy release of a site of the recipe ridge. Everything that it says follows from it.

Noise that is sized for features of length 1 drowns the differences between images of one kind. A
site whose images lie close together, and are enough to show where, first finds their centre.
"""

import math
import os
from dataclasses import dataclass

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.privacy.noise import Entropy, GaussianSteps, deviation, group_weights
from coinfer.strategies.head import class_sums
from coinfer.strategies.ridge.algebra import REVISION
from coinfer.strategies.ridge.folding import folded
from coinfer.strategies.ridge.head import RidgeHead

# Shares of 1/σ². The last step of either way, the Gram matrix or the scatter, takes what is left.
_COUNTS, _RECOUNT, _LENGTH = 0.02, 0.08, 0.015
_SUMS = 0.55
_CENTRE, _MEANS, _RADIUS = 0.08, 0.4, 0.01
_ROUGH_COUNT = 0.15
"""A site counts again if the noise is this share of its total."""
_MOST_SPREAD = 0.6
"""A site finds its centre if the images' mean squared distance from that would be less."""
_LEAST_RADIUS = 0.05
_CLIPPED = 0.7
"""Of the images' mean distance from their class's mean."""


@dataclass(frozen=True)
class Images:
    """Every statistic is a weighted sum over them, so a unit moves it by one term's bound."""

    features: Floats
    """float64 [images, width], of length 1 at most."""
    targets: Integers
    weights: Floats
    """[images]; those of one unit add up to 1."""
    held: Mask
    """[labels]; it is public."""

    def sums(self, rows: Floats) -> Floats:
        """[width, held labels], of `rows: [images, width]`."""
        return class_sums(rows * self.weights[:, None], self.targets, len(self.held))[:, self.held]


def noisy_release(
    features: Floats,
    targets: Integers,
    held: Mask,
    epsilon: float,
    delta: float,
    cap: int = 1,
    entropy: Entropy = os.urandom,
    groups: Integers | None = None,
) -> RidgeHead:
    """From `features: [images, width]`, `targets: [images]` and the public `held: [labels]`.

    The unit is one image, or a group of `cap` images. With `groups: [images]`, a group's images
    share the weight of one image, so the unit is a group of any size.
    """
    features = clipped(folded(features).astype(np.float64), 1)
    images = Images(features, targets, group_weights(groups, len(features)), held)
    return released(images, GaussianSteps(cap * deviation(epsilon, delta), entropy))


def released(images: Images, steps: GaussianSteps) -> RidgeHead:
    """The images reach the result through `steps` alone."""
    features, held = images.features, images.held
    counts = noisy_class_counts(images, steps)
    if ball := noisy_ball(images, counts.sum(), steps):
        gram, sums, noise = _around(*ball, counts, images, steps)
    else:
        sums = steps.release(images.sums(features), _SUMS)
        gram, noise = noisy_scatter(features, 1, images, steps)
    every_count, every_sum = np.zeros(len(held)), np.zeros((len(gram), len(held)))
    every_count[held], every_sum[:, held] = counts, sums
    return RidgeHead(every_count, gram, every_sum, noise, REVISION)


def noisy_ball(images: Images, total: float, steps: GaussianSteps) -> tuple[Floats, float] | None:
    """The images' centre and their distance from it, if they lie close enough to gain by it."""
    summed = images.weights @ images.features
    length = steps.release(np.linalg.norm([summed], axis=1), _LENGTH)
    closeness = float((length[0] / total).clip(0, 1) ** 2)
    error = len(summed) * (steps.deviation(_CENTRE) / total) ** 2
    if (spread := 1 - closeness + error) >= _MOST_SPREAD:
        return None
    shrinking = closeness / (closeness + error)
    centre = shrinking * steps.release(summed, _CENTRE) / total
    return centre, max(math.sqrt(spread - (1 - shrinking) * error), _LEAST_RADIUS)


def noisy_radius(
    rows: Floats, rough: float, total: float, images: Images, steps: GaussianSteps
) -> float:
    """The length to clip `rows` to, which are about as long as `rough`."""
    distances = np.linalg.norm(rows, axis=1).clip(0, 2 * rough)
    usual = steps.release(np.array([images.weights @ distances]), _RADIUS, 2 * rough)[0]
    return float(np.clip(_CLIPPED * usual / total, rough / 4, 1.5 * rough))


def noisy_class_counts(images: Images, steps: GaussianSteps) -> Floats:
    """[held labels]. The aggregator weighs sites and classes by them, so small ones get more."""
    exact = images.sums(np.ones((len(images.targets), 1)))[0]
    counts = steps.release(exact, _COUNTS)
    if steps.deviation(_COUNTS) * math.sqrt(len(counts)) > _ROUGH_COUNT * counts.sum():
        again = steps.release(exact, _RECOUNT)
        counts = np.average([counts, again], 0, [_COUNTS, _RECOUNT])
    return counts.round().clip(1)


def _around(
    centre: Floats, radius: float, counts: Floats, images: Images, steps: GaussianSteps
) -> tuple[Floats, Floats, float]:
    """The Gram matrix, the class sums and the noise, from the class means and their scatter."""
    offsets = images.sums(clipped(images.features - centre, radius))
    offsets = steps.release(offsets, _MEANS, radius).T / counts[:, None]
    errors = len(centre) * (steps.deviation(_MEANS, radius) / counts) ** 2
    # James and Stein's estimate, which keeps the mean of a few images from being mostly noise.
    means = centre + offsets * (1 - errors / np.square(offsets).sum(1).clip(errors))[:, None]
    residuals = images.features - means[np.cumsum(images.held)[images.targets] - 1]
    radius = noisy_radius(residuals, radius, counts.sum(), images, steps)
    scatter, noise = noisy_scatter(clipped(residuals, radius), radius, images, steps)
    sums = means.T * counts
    gram = scatter + (between := sums @ means) / 2 + between.T / 2
    # Noise lengthens the means, and an aggregator refuses more than the counts allow.
    scale = counts.sum() / max(gram.trace(), counts.sum())
    return gram * scale, sums * scale, noise * scale


def noisy_scatter(
    rows: Floats, radius: float, images: Images, steps: GaussianSteps
) -> tuple[Floats, float]:
    """Of rows no longer than `radius`, and the noise on an entry off its diagonal."""
    exact, upper = (rows * images.weights[:, None]).T @ rows, np.triu_indices(rows.shape[1])
    # An entry above the diagonal stands for two, so it needs half the variance.
    scales = np.where(upper[0] == upper[1], 1, math.sqrt(2))
    noise = steps.deviation(steps.left, radius**2) / math.sqrt(2)
    scatter = np.empty_like(exact)
    noisy = steps.release(exact[upper] * scales, steps.left, radius**2) / scales
    scatter[upper] = scatter.T[upper] = noisy
    return scatter, noise


def clipped(rows: Floats, radius: float) -> Floats:
    shorter: Floats = rows / (np.linalg.norm(rows, axis=1, keepdims=True) / radius).clip(1)
    return shorter
