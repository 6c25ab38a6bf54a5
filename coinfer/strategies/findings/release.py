"""A site's one noisy release. Its unit is an image, or a group, with all of its findings."""

import math
import os

import numpy as np

from coinfer.core.arrays import Floats, Integers
from coinfer.core.findings import NOT_KNOWN, Marks
from coinfer.privacy.noise import Entropy, GaussianSteps, deviation, group_weights
from coinfer.strategies.findings.head import FindingsHead
from coinfer.strategies.ridge.algebra import REVISION
from coinfer.strategies.ridge.folding import folded
from coinfer.strategies.ridge.release import (
    Images,
    clipped,
    noisy_ball,
    noisy_class_counts,
    noisy_radius,
    noisy_scatter,
)

# Shares of 1/σ², beside those of the steps that `ridge` has too. The scatter takes what is left.
_COUNTS, _SUMS = 0.05, 0.6
_MARKS = math.sqrt(2)
"""An image with more than two marks that are not absent counts for less in each."""


def noisy_release(
    features: Floats,
    marks: Marks,
    epsilon: float,
    delta: float,
    cap: int = 1,
    entropy: Entropy = os.urandom,
    groups: Integers | None = None,
) -> FindingsHead:
    """As that of `ridge`. Which findings the site labels is public."""
    features, weights = (
        clipped(folded(features).astype(np.float64), 1),
        group_weights(groups, len(marks)),
    )
    images = Images(features, np.zeros(len(marks), int), weights, np.ones(1, bool))
    return released(images, marks, GaussianSteps(cap * deviation(epsilon, delta), entropy))


def released(images: Images, marks: Marks, steps: GaussianSteps) -> FindingsHead:
    """The images and their marks reach the result through `steps` alone."""
    total = float(noisy_class_counts(images, steps)[0])
    tallied = clipped(np.hstack([marks > 0, marks == NOT_KNOWN], dtype=np.float64), _MARKS)
    counts, unknown = np.split(steps.release(images.weights @ tallied, _COUNTS, _MARKS), 2)
    counts = counts.round().clip(1, total)
    rates = counts / np.maximum(total - unknown.clip(0), counts)
    centre: Floats = np.zeros(images.features.shape[1])
    radius = 1.0
    if ball := noisy_ball(images, total, steps):
        centre, radius = (
            ball[0],
            noisy_radius(images.features - ball[0], ball[1], total, images, steps),
        )
    offsets = clipped(images.features - centre, radius)
    # However many findings an image has, it moves the sums by one radius at most.
    surprises = clipped(np.where(marks == NOT_KNOWN, 0, marks - rates), 1)
    sums = steps.release((offsets * images.weights[:, None]).T @ surprises, _SUMS, radius)
    scatter, noise = noisy_scatter(offsets, radius, images, steps)
    gram, sums = scatter + total * np.outer(centre, centre), sums + total * np.outer(centre, rates)
    # An aggregator refuses more than the number of images allows.
    scale = total / max(gram.trace(), total)
    return FindingsHead(counts, gram * scale, sums * scale, noise * scale, REVISION, total)
