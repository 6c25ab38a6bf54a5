"""The noisy release of the recipe ridge, and the audit of it by canaries."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coinfer.core.arrays import unit_length
from coinfer.privacy import noise
from coinfer.privacy.noise import GaussianSteps, deviation
from coinfer.strategies.ridge import release
from coinfer.strategies.ridge.folding import folded, unfolded
from coinfer.strategies.ridge.gram import GramMatrix
from coinfer.strategies.ridge.release import Images, noisy_release, released
from coinfer_lab.epsilon.canaries import audit_release, epsilon_from_errors
from tests.cohorts import ridge_model

WAYS = {"at once": (0, 4), "in steps": (4, 6), "counting twice": (0, 5)}
"""How far the images lie from the origin, and the steps that they take."""


def site(images, width, labels=4, seed=0, offset=1):
    random = np.random.default_rng(seed)
    features = unit_length(random.normal(offset, 1, (images, width)))
    return features, random.integers(labels, size=images)


def of_way(way):
    features, targets = site(40 if way == "counting twice" else 600, 6, offset=WAYS[way][0])
    return Images(features, targets, np.ones(len(targets)), np.ones(4, bool))


class Noted(GaussianSteps):
    def __init__(self, sigma, results=None):
        super().__init__(sigma, np.random.default_rng(0).bytes)
        self.given, self.steps = results, []

    def release(self, values, share, sensitivity=1.0):
        result = super().release(values, share, sensitivity)
        result = self.given[len(self.steps)] if self.given else result
        self.steps.append((values, result, share, sensitivity))
        return result


@pytest.mark.parametrize("way", WAYS)
def test_each_way_spends_exactly_its_epsilon(way):
    released(of_way(way), steps := Noted(1))
    assert (len(steps.steps), steps.left) == (WAYS[way][1], 0)
    with pytest.raises(ValueError, match="more than their ε"):
        steps.release(np.zeros(1), 1e-9)


@pytest.mark.parametrize("cap", [1, 3])
def test_the_declared_noise_is_the_real_one(cap):
    (features, targets), entropy = site(3000, 40, offset=0), np.random.default_rng(0).bytes
    head = noisy_release(features, targets, np.ones(4, bool), 2, 1e-5, cap, entropy)
    errors = (head.gram - features.T @ features)[np.triu_indices(40, 1)]
    assert errors.std() == pytest.approx(head.noise, rel=0.1)
    assert head.noise > cap * deviation(2, 1e-5) / 2**0.5


@settings(max_examples=60, derandomize=True)
@given(st.sampled_from([*WAYS]), st.integers(1, 30), st.booleans(), st.integers(0, 99))
def test_a_group_of_any_size_moves_no_step_past_its_sensitivity(way, size, alike, seed):
    others, (features, targets) = of_way(way), site(size, 6, seed=seed, offset=-2)
    if alike:
        features[:], targets[:] = features[0], targets[0]
    every = Images(
        np.vstack([others.features, features]),
        np.append(others.targets, targets),
        np.append(others.weights, np.full(size, 1 / size)),
        others.held,
    )
    released(others, without := Noted(1))
    head = released(every, both := Noted(1, [result for _, result, _, _ in without.steps]))
    for (before, *_), (after, _, _, sensitivity) in zip(without.steps, both.steps, strict=True):
        assert np.linalg.norm(after - before) <= sensitivity * (1 + 1e-6)
    # The same results of the steps give the same head, so nothing else of the images is in it.
    same = released(others, Noted(1))
    for part in ("counts", "gram", "sums", "noise"):
        np.testing.assert_array_equal(getattr(head, part), getattr(same, part))


def test_groups_share_a_weight_and_a_long_feature_counts_as_any_other():
    def head(length, copies):
        features, zeros = np.array([[0.6, 0.8]] * copies) * length, np.zeros(copies, int)
        entropy = np.random.default_rng(0).bytes
        return noisy_release(features, zeros, np.array([True, False]), 8, 1e-5, 1, entropy, zeros)

    np.testing.assert_array_equal(head(1, 1).gram, head(1000, 8).gram)
    assert not head(1, 1).sums[:, 1].any()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(1, 600),
    st.integers(2, 40),
    st.integers(1, 50),
    st.sampled_from([0.01, 1, 50]),
    st.sampled_from([0, 2, 1000]),
)
def test_an_aggregator_takes_every_honest_release(images, width, labels, epsilon, offset):
    features, targets = site(images, width, labels, offset=offset)
    held, entropy = np.bincount(targets) > 0, np.random.default_rng(images).bytes
    head = noisy_release(features, targets, held, epsilon, 1e-5, 1, entropy)
    model = ridge_model(head.counts, noise=head.noise)
    assert len(GramMatrix.checked(head.gram.astype("f4"), model).upper)


def test_steps_find_classes_that_lie_close_together(monkeypatch):
    random = np.random.default_rng(0)
    targets = random.integers(4, size=2000)
    features = unit_length(1 + 1.2 * np.eye(200)[targets] + random.normal(0, 0.2, (2000, 200)))

    def accuracy():
        head = noisy_release(features, targets, np.ones(4, bool), 0.5, 1e-5, 1, random.bytes)
        return np.mean(head.answer(features).probabilities.argmax(1) == targets)

    in_steps = accuracy()
    monkeypatch.setattr(release, "_MOST_SPREAD", 0)
    assert in_steps > 0.9 > 0.8 > accuracy()


@pytest.mark.parametrize("width", [769, 2304])
def test_folding_keeps_lengths_and_has_its_transpose(width):
    (features, _), (vectors, _) = site(5, width), site(3, 768)
    np.testing.assert_allclose(np.linalg.norm(folded(features), axis=1), 1, atol=0.1)
    np.testing.assert_allclose(features @ unfolded(vectors, width).T, folded(features) @ vectors.T)


def test_the_bound_from_errors_is_that_of_the_gaussian_mechanism():
    # At σ = 1, the best guess errs in 30.85% on either side.
    assert deviation(epsilon_from_errors(30_853_754, 30_853_754, 10**8, 1e-5), 1e-5) == (
        pytest.approx(1, abs=2e-3)
    )
    assert epsilon_from_errors(50, 50, 100, 1e-5) == epsilon_from_errors(100, 100, 100, 1e-5) == 0


def audit(way, epsilon, canaries):
    random = np.random.default_rng(0)
    return audit_release(of_way(way), deviation(epsilon, 1e-5), canaries, 1e-5, random)


@pytest.mark.parametrize("way", ["at once", "in steps"])
def test_canaries_show_most_of_epsilon_and_no_more(way):
    assert 4 < audit(way, 8, 600) < 8


@pytest.mark.parametrize(
    ("way", "step"), [(way, step) for way, (_, steps) in WAYS.items() for step in range(steps)]
)
def test_canaries_catch_any_one_step_that_lacks_its_noise(way, step, monkeypatch):
    epsilon, honest = (2 if way == "counting twice" else 8), GaussianSteps.release

    def faulty(self, values, *budget):
        noisy = honest(self, values, *budget)
        return values if len(self.results) == step else noisy

    monkeypatch.setattr(noise.GaussianSteps, "release", faulty)
    assert audit(way, epsilon, 100) > 8


@pytest.mark.parametrize("width", [8, 2304])
def test_a_site_whose_images_the_encoder_all_fails_on_releases_as_any_other(width):
    head = noisy_release(np.ones((0, width), "f4"), np.zeros(0, int), np.ones(2, bool), 1, 1e-5)
    assert (head.counts.min() >= 1, len(head.gram)) == (True, min(width, 768))
