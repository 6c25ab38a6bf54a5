from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares
from scipy.special import softmax

from coinfer.core.answers import Answer
from coinfer.core.spec import Scale, undeclared_scale
from coinfer.strategies import RULES
from coinfer.strategies.pooling import familiarity
from tests.cohorts import client, votes


def turns(counts, evidence, recipe="turns"):
    odds = np.exp([evidence])
    answer = Answer(odds / odds.sum(), odds.sum(1), np.array([evidence], float))
    return client("", counts, counts.values(), undeclared_scale(recipe)), answer


def plain(counts, probabilities, recipe="plain"):
    answer = Answer(np.array([probabilities], float), np.array([max(probabilities)], float))
    return client("", counts, counts.values(), undeclared_scale(recipe)), answer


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
    "small",
    [
        turns({"cat": 10, "dog": 10}, [-8, 0]),
        turns({"cat": 10, "dog": 10}, [-4, -0.1], "backbone"),
        plain({"cat": 10, "dog": 10}, [0, 1]),
    ],
)
def test_twenty_images_do_not_outvote_four_thousand(large, small):
    assert winner(large, small) == "cat"


def test_auto_names_the_rule_that_it_used():
    level, own = turns({"cat": 5}, [-1], "backbone"), turns({"cat": 5}, [-1])
    assert RULES["auto"](votes(level, level)).rule == "evidence"
    assert RULES["auto"](votes(level, own)).rule == "blend"
    assert RULES["auto"](votes(own, own)).rule == "blend"


def test_a_shared_class_ranks_the_classes_of_two_clients():
    # The first finds cat likelier than dog, and the second dog likelier than ship.
    modest, bold = (
        turns({"cat": 9, "dog": 9}, [-2.5, -4]),
        turns({"dog": 9, "ship": 9}, [-0.5, -1.5]),
    )
    assert RULES["evidence"](votes(modest, bold)).probabilities.argmax() == 2
    assert winner(modest, bold) == "cat"


@pytest.mark.parametrize("copies", [1, 3, 150])
def test_clients_that_agree_are_taken_at_their_word_however_rare_a_class(copies):
    one = turns({"sound": 990, "flawed": 10}, [-0.5, -1])
    lined_up = votes(*[one] * copies)
    assert RULES["blend"](lined_up).probabilities == pytest.approx(one[1].probabilities[:, ::-1])


def test_copies_of_every_client_change_nothing():
    clients = turns({"cat": 9, "dog": 4}, [-2, -4]), turns({"dog": 9, "ship": 9}, [-0.5, -1.5])
    few, many = (RULES["blend"](votes(*clients * n)).probabilities for n in (1, 100))
    assert many == pytest.approx(few)


@given(seed=st.integers(0, 10**6))
def test_the_scores_are_those_of_the_least_squares_problem_written_out(seed):
    random = np.random.default_rng(seed)
    counts, evidence = random.integers(100, 999, (4, 3)), -6 * random.random((4, 3))
    clients = [
        turns(dict(zip("abc", n.tolist(), strict=True)), e)
        for n, e in zip(counts, evidence, strict=True)
    ]
    mixes, overall = counts / counts.sum(1)[:, None], counts.sum(0) / counts.sum()
    distance = np.average(abs(mixes - overall).sum(1) / 2, weights=counts.sum(1))
    bias = distance * (np.log(mixes) - (mixes * np.log(mixes)).sum(1)[:, None])
    unbiased, shares = evidence - bias, counts / counts.sum(0)

    def residuals(unknowns):
        scores, levels = unknowns[:3], unknowns[3:, None]
        parts = unbiased - scores - levels, 0.2**0.5 * levels
        return np.concatenate([shares**0.5 * part for part in parts], axis=None)

    expected = softmax(least_squares(residuals, np.zeros(7)).x[:3])
    assert RULES["blend"](votes(*clients)).probabilities[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("stray", [0, 3])
@pytest.mark.parametrize("new", [{"zebra": 900}, {"zebra": 900, "yak": 900}])
@pytest.mark.parametrize(("old", "own", "expected"), [(-1, -0.2, "zebra"), (-0.4, -0.6, "cat")])
def test_between_a_newcomer_and_the_rest_the_better_recognition_wins(
    stray, new, old, own, expected
):
    first = turns({"cat": 900, "dog": 900, "zebra": stray}, [old, -3, -5])
    second = turns({"dog": 900, "ship": 900}, [-2, -4])
    assert winner(first, second, turns(new, [own, -4][: len(new)])) == expected


def test_the_stronger_kind_of_model_is_believed():
    counts = {"cat": 1000, "dog": 1000}
    for_cat = turns(counts, [-1, -1.5])
    assert winner(for_cat, *[plain(counts, [0.1, 0.9])] * 3) == "cat"
    assert winner(for_cat, plain(counts, [0.1, 0.9], "wrapped")) == "dog"
    few = {"cat": 100, "dog": 100}
    assert winner(*[for_cat] * 6, turns(few, [-1.5, -1], "backbone")) == "dog"


def test_one_small_or_plain_client_cannot_make_a_stranger_familiar():
    puzzled = turns({"cat": 2000, "dog": 2000}, [-4, -4])
    boasters = turns({"cat": 20}, [0]), plain({"car": 1000, "ship": 1000}, [1, 0])
    assert familiarity(votes(puzzled, *boasters))[0] < 0.3
    assert familiarity(votes(turns({"cat": 2000, "dog": 2000}, [-0.1, -4]), *boasters))[0] > 0.8


def test_a_rare_class_is_not_lifted_from_a_defences_floor_to_the_top():
    rounded = turns({"cat": 2000, "dog": 2000, "lynx": 2}, [-0.7, -3.7, -3.7])
    others = [turns({"dog": 2000, name: 2000}, [-3.7, -3.7]) for name in "wxyz"]
    assert winner(rounded, *others) == "cat"


def test_a_tiny_client_does_not_tie_a_newcomer_to_the_rest():
    old = turns({"cat": 900, "dog": 900}, [-1, -3]), turns({"dog": 900, "ship": 900}, [-2, -4])
    tiny = turns({"zebra": 10, "dog": 10}, [-2, -2])
    assert winner(*old, turns({"zebra": 400}, [-0.2]), tiny) == "zebra"


def test_a_newcomer_with_new_classes_leaves_the_odds_among_the_old_ones():
    old = [turns({"flawed": 50, "sound": 950}, [-1.5, -0.4])] * 2
    before = RULES["blend"](votes(*old)).probabilities[0]
    after = RULES["blend"](votes(*old, turns({"zebra": 2000}, [-1]))).probabilities[0, :2]
    assert after / after.sum() == pytest.approx(before)


def test_holding_many_classes_earns_no_bonus():
    many = dict.fromkeys(["cat", *map(str, range(49))], 100)
    knows = turns({"cat": 2000, "dog": 2000}, [-4, -0.3])
    assert winner(knows, knows, turns(many, [-5, -1.5, *[-5] * 48])) == "dog"


@pytest.mark.parametrize("labels", [10, 1000])
def test_a_lone_wrapped_model_stays_as_sure_as_it_is(labels):
    rest = [0.01 / (labels - 1)] * (labels - 1)
    model = plain(dict.fromkeys(map(str, range(labels)), 100), [0.99, *rest], "wrapped")
    assert RULES["auto"](votes(model)).probabilities.max() > 0.95


def on_scale(name, counts, evidence):
    return client("", counts, counts.values(), Scale(name, 100)), turns(counts, evidence)[1]


def test_two_backbones_are_not_pooled_as_one_scale():
    # The second backbone's evidence runs higher on everything. It finds dog likelier than ship.
    first = on_scale("one", {"cat": 900, "dog": 900}, [-6, -7])
    same, other = (on_scale(s, {"dog": 500, "ship": 500}, [-1, -4]) for s in ("one", "two"))
    assert RULES["auto"](votes(first, other)).rule == "blend"
    assert winner(first, other) == "cat"
    assert winner(first, same) == "ship"


def test_a_recipes_name_changes_nothing():
    pairs = [turns({"cat": 900, "dog": 200}, [-1, -2]), plain({"dog": 900, "yak": 50}, [0.9, 0.1])]
    renamed = [(replace(status, recipe="backbone"), answer) for status, answer in pairs]
    before, after = (RULES["auto"](votes(*each)).probabilities for each in (pairs, renamed))
    np.testing.assert_array_equal(before, after)
