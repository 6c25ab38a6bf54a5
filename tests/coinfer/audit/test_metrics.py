import math

import numpy as np
import pytest

from coinfer.audit import metrics
from coinfer.evaluation.metrics import auc_interval


def test_known_auc_and_advantage_of_losses():
    members = -np.array([0.1, 0.2, 1.3, 0.4, 0.5, 0.6])
    others = -np.array([1.1, 1.2, 1.3, 0.4, 1.5, 1.6])
    assert metrics.auc(members, others) == pytest.approx(5 / 6)
    assert metrics.roc(members, others).advantage == pytest.approx(2 / 3)


def test_known_auc_of_scores():
    assert metrics.auc(np.array([0.45, 0.9, 0.99]), np.array([0.1, 0.6, 0.2])) == pytest.approx(
        8 / 9
    )


def test_known_tpr_with_no_false_alarm():
    assert metrics.roc(np.array([0.35, 0.32, 0.6, 0.6]), np.array([0.33, 0.2])).tpr_at(0) == 0.75


def test_known_epsilon_of_a_perfect_attack():
    assert metrics.epsilon_from_counts(500, 500, 0, 500, 0.01) == pytest.approx(4.54, abs=0.005)


@pytest.mark.parametrize("counts", [(0, 50, 0, 50), (50, 50, 50, 50), (25, 50, 25, 50)])
def test_a_useless_attack_bounds_epsilon_by_zero(counts):
    assert metrics.epsilon_from_counts(*counts, 0.01) == 0


def test_a_spread_widens_the_test_of_the_auc():
    # U = 100 of 100 pairs, with a deviation of √175 and half a pair for continuity.
    members, others, z = np.arange(10.0, 20), np.arange(10.0), 49.5 / 175**0.5
    for spread in (1, 2):
        exact = math.erfc(z / spread / 2**0.5)
        assert metrics.auc_p_value(members, others, spread) == pytest.approx(exact)


def test_tail_p_value_equals_that_of_fisher():
    from scipy.stats import fisher_exact

    members, others = np.arange(50.0) < 20, np.arange(60.0) < 10
    exact = fisher_exact([[20, 30], [10, 50]], alternative="greater")[1]
    # Two thresholds exist here, and both are paid for.
    assert metrics.tail_p_value(members * 1.0, others * 1.0) == pytest.approx(2 * exact)


def test_equal_scores_show_nothing():
    same = np.ones(200)
    assert (metrics.auc(same, same), metrics.roc(same, same).advantage) == (0.5, 0)
    assert (metrics.auc_p_value(same, same), metrics.epsilon(same, same, 0.01)) == (1, 0)


def test_interval_holds_the_true_auc_19_times_in_20():
    true_auc = 0.76025  # Of two unit normals one apart.
    samples = np.random.default_rng(0).normal([[1], [0]], 1, (500, 2, 100))
    held = [low <= true_auc <= high for low, high in (auc_interval(*s) for s in samples)]
    assert 0.93 <= np.mean(held) <= 0.98


def test_noise_stays_below_its_floor_19_times_in_20():
    noise = np.array(
        [metrics.roc(*s).advantage for s in np.random.default_rng(0).random((500, 2, 100))]
    )
    assert noise.mean() == pytest.approx(0.11, abs=0.015)
    assert 0.93 <= np.mean(noise <= metrics.noise_floor(100, 100)) <= 0.98
