import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.decisions.bounds import likeness_in, lower_bound


@given(st.integers(1, 200), st.sampled_from([0.01, 0.05, 0.1, 0.3]), st.integers(1, 5))
def test_copies_change_nothing_of_split_conformal_prediction(patients, error, copies):
    groups = np.random.default_rng(0).permutation(np.arange(patients).repeat(copies))
    rank = max(math.floor(round(error * (patients + 1), 9)), 1)
    bound = lower_bound(groups + 1.0, groups, error)
    assert bound.score == rank
    assert bound.level >= min(1 - error, patients / (patients + 1)) - 1e-9
    assert bound.level <= 1 - rank / (patients + 1) + 1e-9


@pytest.mark.parametrize("likeness", [0, 0.5, 1])
def test_likeness_is_the_correlation_within_a_group(likeness):
    random, groups = np.random.default_rng(0), np.arange(3000) // 6
    shared, own = random.normal(size=500)[groups], random.normal(size=3000)
    scores = likeness**0.5 * shared + (1 - likeness) ** 0.5 * own
    assert likeness_in(scores, groups) == pytest.approx(likeness, abs=0.06)
