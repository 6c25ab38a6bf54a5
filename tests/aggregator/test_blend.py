import numpy as np
import pytest

from coinfer.answers import Answer
from coinfer_aggregator.rules import RULES
from coinfer_aggregator.rules.familiarity import familiarity
from coinfer_aggregator.rules.votes import Roster, Voter


def turns(counts, evidence):
    odds = np.exp([evidence])
    answer = Answer(odds / odds.sum(), odds.sum(1), np.array([evidence], float))
    return Voter("turns", tuple(counts), tuple(counts.values())), answer


def plain(counts, probabilities):
    answer = Answer(np.array([probabilities], float), np.array([max(probabilities)], float))
    return Voter("plain", tuple(counts), tuple(counts.values())), answer


def votes(*clients):
    return Roster([voter for voter, _ in clients]).votes([answer for _, answer in clients])


def winner(*clients):
    lined_up = votes(*clients)
    return lined_up.labels[RULES["auto"](lined_up).probabilities.argmax()]


def test_a_client_that_recognises_the_image_beats_one_that_is_sure_of_everything():
    sure = plain({"car": 1000, "ship": 1000}, [1, 0])
    assert winner(turns({"cat": 1000, "dog": 1000}, [-0.5, -4]), sure) == "cat"


def test_a_class_that_only_a_plain_client_holds_wins_when_nobody_recognises_the_image():
    sure = plain({"car": 1000, "ship": 1000}, [1, 0])
    assert winner(turns({"cat": 1000, "dog": 1000}, [-3.5, -4]), sure) == "car"


@pytest.mark.parametrize(
    "large",
    [turns({"cat": 2000, "dog": 2000}, [-1, -2]), plain({"cat": 2000, "dog": 2000}, [0.7, 0.3])],
)
@pytest.mark.parametrize(
    "small", [turns({"cat": 10, "dog": 10}, [-8, 0]), plain({"cat": 10, "dog": 10}, [0, 1])]
)
def test_twenty_images_do_not_outvote_four_thousand(large, small):
    assert winner(large, small) == "cat"


def test_auto_names_the_rule_that_it_used():
    ours, theirs = turns({"cat": 5}, [-1]), plain({"cat": 5, "dog": 5}, [0.5, 0.5])
    assert RULES["auto"](votes(ours, ours)).rule == "evidence"
    assert RULES["auto"](votes(ours, theirs)).rule == "blend"


def test_one_small_or_plain_client_cannot_make_a_stranger_familiar():
    puzzled = turns({"cat": 2000, "dog": 2000}, [-4, -4])
    boasters = turns({"cat": 20}, [0]), plain({"car": 1000, "ship": 1000}, [1, 0])
    assert familiarity(votes(puzzled, *boasters))[0] < 0.3
    assert familiarity(votes(turns({"cat": 2000, "dog": 2000}, [-0.1, -4]), *boasters))[0] > 0.8
