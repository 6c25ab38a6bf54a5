"""Networks of ridge sites that add different amounts of noise."""

import math

import numpy as np
import pytest

from coinfer.core.arrays import no_pixels, unit_length
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.datasets.source import Dataset
from coinfer.strategies import AUTO, Cohort
from coinfer.strategies.ridge.site_weights import site_weights
from coinfer_lab.epsilon.experiment import release
from coinfer_lab.heads import head_votes
from tests.cohorts import ridge_model

WIDTH, LABELS = 48, tuple("abcd")
CENTRES = np.random.default_rng(0).normal(size=(len(LABELS), WIDTH))


def images(count, classes, seed):
    targets = np.resize(classes, count)
    spread = np.random.default_rng(seed).normal(0, 1.5, (count, WIDTH))
    return unit_length(CENTRES[targets] + spread), targets


def accuracy(*sites):
    """Of sites that are (images, classes, ε)."""
    heads = [
        release(*images(n, classes, seed), 4, epsilon, 1e-5, np.random.default_rng(seed).bytes)
        for seed, (n, classes, epsilon) in enumerate(sites, 1)
    ]
    features, targets = images(400, range(4), 99)
    queries = Dataset(no_pixels(400), targets, LABELS, np.arange(400), features)
    return np.mean(AUTO(head_votes(heads, queries)).probabilities.argmax(1) == targets)


@pytest.mark.parametrize("epsilon", [math.inf, 4])
@pytest.mark.parametrize("tiny_epsilon", [0.01, 0.3, math.inf])
def test_a_tiny_site_spoils_nothing(epsilon, tiny_epsilon):
    rest = [(600, [0, 1], epsilon), (600, [2, 3], epsilon)]
    assert accuracy(*rest, (10, [0], tiny_epsilon)) > accuracy(*rest) - 0.02 > 0.95


def test_a_class_that_only_a_noisy_site_holds_counts_beside_exact_sites():
    assert accuracy((900, [0, 1, 2], math.inf), (300, [3], 4)) > 0.95


def test_exact_sites_count_fully_and_noisy_ones_by_their_images_over_their_noise():
    def weights(*sites):
        other = ModelSpec(("a",), (900,), score="evidence")
        models = [ridge_model([n], None, *given) if given else other for n, given in sites]
        return site_weights(Cohort([ClientStatus("", model=model) for model in models])).tolist()

    assert weights((5, (0, 768)), (900, (0, 768)), (900, None)) == [1, 1, 0]
    large, small, noisy, other = weights(
        (900, (1, 768)), (90, (1, 768)), (900, (9, 768)), (9, None)
    )
    assert 1 == large >= small > noisy > other == 0
