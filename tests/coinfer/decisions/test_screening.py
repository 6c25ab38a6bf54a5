from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from coinfer.core.answers import Answer
from coinfer.decisions.screening import harm, mislabelling
from coinfer.strategies import RULES
from tests.cohorts import client, votes

RULE, TARGETS = RULES["average"], np.arange(1000) % 2
TRUTHS = ["ab"[target] for target in TARGETS]


def site(name, signal, images=100):
    scores = np.random.default_rng(len(name)).normal(size=(1000, 2)) + signal * np.eye(2)[TARGETS]
    status = client(name, "ab", [images] * 2)
    head = replace(status, model=replace(status.model, encoder="a" * 64))
    return head, Answer(softmax(3 * scores, 1), np.ones(1000))


@pytest.mark.parametrize("lots", [1, 5, 1000])
def test_a_reversed_site_is_found_however_few_lots_there_are(lots):
    present, new, groups = site("present", 3), site("new", -4), np.arange(1000) // 2 % lots
    assert "for each other" in mislabelling(RULE, votes(new), None, TRUTHS, groups)
    assert "most harm" in harm(RULE, votes(present), votes(present, new), TRUTHS, groups)


@pytest.mark.parametrize(("others", "is_held_back"), [(0.5, False), (3, True)])
def test_a_weak_head_is_held_back_only_where_others_do_well(others, is_held_back):
    alone, present = votes(site("new", 0.4)), votes(site("present", others))
    assert bool(mislabelling(RULE, alone, present, TRUTHS, np.arange(1000))) == is_held_back
