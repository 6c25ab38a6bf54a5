import pytest

from coinfer_lab.shards.claims import judge
from coinfer_lab.shards.report import accuracy_table
from coinfer_lab.shards.scores import Scores


def cell(method, shards, seed=0, **percents):
    accuracy = {rule: value / 100 for rule, value in percents.items()}
    return {"method": method, "shards": shards, "seed": seed, "accuracy": accuracy}


def verdict(cells, words):
    (found,) = [each for each in judge(Scores(cells)) if words in each.claim]
    return found


@pytest.mark.parametrize(("learned", "held"), [(50, True), (49, True), (42, False), (55, False)])
def test_a_stated_gap_must_be_met_in_size(learned, held):
    cells = [cell("plain", 2, learned=learned), cell("attack-class", 2, softmax=40)]
    assert verdict(cells, "by 10 at K = 2").held is held
    assert verdict(cells, "at K = 10").held is None


def test_a_small_gap_must_still_have_the_papers_sign():
    cells = [cell("plain", 5, learned=50), cell("ensemble", 5, entropy=49.9)]
    assert verdict(cells, "by up to 0.5").held is False


def test_one_k_against_a_claim_is_enough():
    cells = [cell("ensemble", 2, entropy=50, average=45), cell("ensemble", 5, entropy=5, average=6)]
    assert verdict(cells, "`entropy` beats `average`").held is False


def test_methods_are_compared_only_on_seeds_that_both_have():
    cells = [cell("plain", 2, learned=50), cell("plain", 2, seed=1, learned=30)]
    cells += [cell("ensemble", 2, entropy=48), cell("ensemble", 5, entropy=49)]
    assert verdict(cells, "beats ensembles by 2").measured == "+2.0 at K = 2"
    table = accuracy_table(Scores(cells))
    assert "| 40.0 ± 14.1 (2) | not run " in table
    assert "48.0 (1)" in table
