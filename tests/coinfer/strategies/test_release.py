"""The noisy release of the recipe ridge, and the audit of it by canaries."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coinfer.core.arrays import unit_length
from coinfer.privacy.noise import deviation
from coinfer.strategies.ridge import release as module
from coinfer.strategies.ridge.gram import GramMatrix
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.ridge.release import noisy_release
from coinfer_lab.epsilon.canaries import audit_release, epsilon_from_guesses
from tests.cohorts import ridge_model


def site(images, width, labels=4, seed=0):
    random = np.random.default_rng(seed)
    return unit_length(random.normal(1, 1, (images, width))), random.integers(labels, size=images)


@pytest.mark.parametrize("cap", [1, 3])
def test_the_measured_noise_of_all_parts_is_that_of_one_gaussian_mechanism(cap):
    (features, targets), held = site(3000, 6, labels=3), np.ones(3, bool)
    exact, entropy = RidgeHead.fit(features, targets, 3), np.random.default_rng(0).bytes
    few = [noisy_release(features, targets, held, 2, 1e-5, cap, entropy) for _ in range(300)]
    # What adding one image moves, over the variance that hides it. The entry below the diagonal
    # is a copy of the one above.
    image, upper = features[-1], np.triu_indices(6)
    moved = (np.outer(image, image) ** 2 / np.var([h.gram for h in few], 0))[upper].sum()
    moved += 1 / np.var([h.sums - exact.sums for h in few])
    moved += 1 / np.var([h.counts - exact.counts for h in few])
    assert cap**2 * moved == pytest.approx(deviation(2, 1e-5) ** -2, rel=0.05)
    assert np.std([h.gram[0, 1] for h in few]) == pytest.approx(few[0].noise, rel=0.15)


@given(st.lists(st.integers(1, 30), min_size=2, max_size=6), st.booleans(), st.integers(0, 99))
def test_a_group_of_any_size_moves_each_part_by_at_most_one(sizes, alike, seed):
    groups, held = np.repeat(np.arange(len(sizes)), sizes), np.ones(4, bool)
    features, targets = site(len(groups), 5, seed=seed)
    if alike:
        features[groups == 0], targets[groups == 0] = 3 * features[0], targets[0]

    def parts(rows):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(module, "add_noise", lambda values, *_: values)
            patch.setattr(module, "noisy_counts", lambda values, *_: values)
            head = noisy_release(features[rows], targets[rows], held, 1, 1e-5, groups=groups[rows])
        return head.gram, head.sums, head.counts

    both = zip(parts(groups >= 0), parts(groups > 0), strict=True)
    moved = np.array([np.linalg.norm(whole - rest) for whole, rest in both])
    assert (moved <= 1 + 1e-6).all()
    assert (moved >= (1 - 1e-6 if alike else 1e-3)).all()


def test_a_long_feature_moves_the_release_no_more_than_any_other():
    def release(length):
        features, entropy = np.array([[0.6, 0.8]]) * length, np.random.default_rng(0).bytes
        return noisy_release(features, np.array([0]), np.array([True, False]), 8, 1e-5, 1, entropy)

    np.testing.assert_array_equal(release(1).gram, release(1000).gram)
    assert not release(1).sums[:, 1].any()


@settings(max_examples=30)
@given(st.integers(1, 200), st.integers(2, 40), st.integers(1, 50), st.sampled_from([0.01, 1, 50]))
def test_an_aggregator_takes_every_honest_release(images, width, labels, epsilon):
    features, targets = site(images, width, labels)
    held, entropy = np.bincount(targets) > 0, np.random.default_rng(images).bytes
    head = noisy_release(features, targets, held, epsilon, 1e-5, 1, entropy)
    model = ridge_model(head.counts, noise=head.noise)
    assert len(GramMatrix.checked(head.gram.astype("f4"), model).upper)


def test_the_bound_from_guesses_is_the_papers():
    assert epsilon_from_guesses(100, 100, 75, 0) == pytest.approx(0.702, abs=1e-3)
    assert epsilon_from_guesses(100, 100, 75, 1e-4) == pytest.approx(0.699, abs=1e-3)
    assert epsilon_from_guesses(1000, 100, 75, 1e-4) == pytest.approx(0.673, abs=1e-3)
    assert epsilon_from_guesses(100, 100, 50, 0) == epsilon_from_guesses(100, 100, 0, 0) == 0


@pytest.mark.parametrize("epsilon", [1, 4])
def test_canaries_stay_under_epsilon_and_pass_it_once_the_noise_is_gone(epsilon, monkeypatch):
    def audit():
        random = np.random.default_rng(0)

        def release(features, targets):
            return noisy_release(
                features, targets, np.ones(4, bool), epsilon, 1e-5, 1, random.bytes
            )

        return audit_release(release, *site(200, 200), 2000, 1e-5, random)

    assert epsilon / 10 < audit() < epsilon
    monkeypatch.setattr(module, "add_noise", lambda values, *_: values)
    assert audit() > epsilon
