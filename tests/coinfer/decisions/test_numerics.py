import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression

from coinfer.decisions import numerics
from coinfer.evaluation.metrics import auc, share


@given(st.integers(0, 3000), st.sampled_from([0.001, 0.05, 0.5]))
def test_the_binomial_is_scipys(trials, chance):
    expected = binom.sf(np.arange(-1, trials + 1), trials, chance)
    np.testing.assert_allclose(numerics.binomial_tails(trials, chance), expected, atol=1e-9)
    assert numerics.tolerance_rank(trials, chance, 0.07) == binom.ppf(0.07, trials, chance)


def test_the_regression_is_scikit_learns():
    random = np.random.default_rng(0)
    targets = random.integers(3, size=300)
    inputs = random.normal(size=(300, 4)) + np.eye(4)[targets]
    inputs, weights = (inputs - inputs.mean(0)) / inputs.std(0), random.uniform(0.5, 2, 300)
    found = numerics.softmax_regression(inputs, np.zeros((300, 3)), targets, weights, 5)
    expected = LogisticRegression(C=1 / 5, tol=1e-9).fit(inputs, targets, weights)
    probabilities = numerics.softmax(inputs @ found[:-1] + found[-1])
    np.testing.assert_allclose(probabilities, expected.predict_proba(inputs), atol=1e-3)


@given(st.lists(st.integers(0, 30), min_size=2, max_size=60))
def test_every_row_is_predicted_once_and_never_from_itself(groups):
    def predict(known, rows):
        assert len(known)
        assert not set(known) & set(rows)
        return rows

    assert numerics.out_of_fold(np.array(groups), predict).tolist() == list(range(len(groups)))


def test_copies_of_a_patients_image_do_not_narrow_an_interval():
    random, alone = np.random.default_rng(0), np.arange(60)
    is_hit = random.random(60) < 0.7
    scores = random.normal(size=60) + is_hit
    for measure, arrays in [(share, [is_hit]), (share, [alone >= 0]), (auc, [is_hit, scores])]:
        once = measure(*arrays, alone).interval
        copied = measure(*(array.repeat(5) for array in arrays), alone.repeat(5)).interval
        assert copied == pytest.approx(once, abs=0.01)
