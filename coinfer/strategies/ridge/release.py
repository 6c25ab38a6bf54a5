"""The one noisy release of a site of the recipe ridge. Everything that it says follows from it."""

import math
import os

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.privacy.noise import Entropy, add_noise, deviation, group_weights, noisy_counts
from coinfer.strategies.head import class_sums
from coinfer.strategies.ridge.algebra import COUNTS_SHARE, GRAM_SHARE, SUMS_SHARE
from coinfer.strategies.ridge.head import RidgeHead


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

    One image moves the Gram matrix, the sums and the counts by at most 1 each, and a group of `cap`
    images by that many. With `groups: [images]`, a group's images share the weight of one image,
    so a group of any size moves each by at most 1. Together they are one Gaussian mechanism,
    whose 1/σ² they share.
    """
    features = features.astype(np.float64)
    features /= np.linalg.norm(features, axis=1, keepdims=True).clip(1)
    weights = group_weights(groups, len(features))
    weighted = features * weights[:, None]
    exact_gram, exact_sums = weighted.T @ features, class_sums(weighted, targets, len(held))
    sigma = cap * deviation(epsilon, delta)
    # An entry above the diagonal stands for two, so it needs half the variance.
    noise = sigma / math.sqrt(2 * GRAM_SHARE)
    gram, above = np.zeros_like(exact_gram), np.triu_indices(len(exact_gram), 1)
    gram[above] = add_noise(exact_gram[above], noise, entropy)
    gram += gram.T + np.diag(add_noise(exact_gram.diagonal(), noise * math.sqrt(2), entropy))
    sums = np.zeros_like(exact_sums)
    sums[:, held] = add_noise(exact_sums[:, held], sigma / math.sqrt(SUMS_SHARE), entropy)
    true_counts = np.bincount(targets, weights, len(held)).astype(np.float64)
    counts = noisy_counts(true_counts, held, sigma / math.sqrt(COUNTS_SHARE), entropy)
    return RidgeHead(counts.astype(np.float64), gram, sums, noise)
