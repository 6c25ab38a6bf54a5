import numpy as np
import pytest
from scipy import stats

from coinfer.privacy.noise import add_noise, deviation, noisy_counts


@pytest.mark.parametrize("epsilon", [0.1, 1, 4, 8])
def test_the_deviation_is_the_least_that_gives_delta(epsilon):
    sigma = deviation(epsilon, 1e-5)
    # Theorem 8 of Balle and Wang (2018).
    half, shift = 1 / (2 * sigma), epsilon * sigma
    delta = stats.norm.cdf(half - shift) - np.exp(epsilon) * stats.norm.cdf(-half - shift)
    assert delta == pytest.approx(1e-5, rel=1e-6)


def test_the_noise_is_gaussian_and_on_a_grid_that_no_value_changes():
    values = np.full(50_000, 1 / 3)
    noisy = add_noise(values, 2.5, np.random.default_rng(0).bytes)
    assert stats.kstest(noisy, stats.norm(1 / 3, 2.5).cdf).pvalue > 0.01
    assert (noisy * 512 % 1 == 0).all()
    assert not np.signbit(noisy[noisy == 0]).any()


def test_no_seed_repeats_the_noise():
    def draw():
        np.random.seed(0)
        return add_noise(np.zeros(20), 1.0).tolist()

    assert draw() != draw()


def test_noisy_counts_keep_the_list_of_classes():
    held = np.arange(200) % 2 == 0
    counts = noisy_counts(np.zeros(200, int), held, 5.0)
    assert ((counts > 0) == held).all()
    assert counts.max() > 1
