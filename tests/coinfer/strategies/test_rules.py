import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.core.answers import Answer
from coinfer.errors import Unavailable
from coinfer.strategies import RULES, Cohort
from tests.cohorts import STATELESS, client, weights


def votes_of(*clients):
    """Each client is (labels, counts, probabilities, confidence[, evidence]) for one image."""
    statuses = [client(f"c{row}", tuple(c[0]), tuple(c[1])) for row, c in enumerate(clients)]
    answers = [Answer(*(np.array([value], np.float32) for value in c[2:])) for c in clients]
    return Cohort(statuses).votes(answers)


@pytest.mark.parametrize(
    ("rule", "first"),
    [("average", 0.65), ("confidence", 0.8), ("softmax", 0.72283), ("entropy", 0.69306)],
)
def test_the_weighted_rules_give_the_worked_example(rule, first):
    votes = votes_of(("ab", (5, 5), (0.9, 0.1), 0.8), ("ab", (5, 5), (0.4, 0.6), 0.2))
    assert RULES[rule](votes).probabilities[0] == pytest.approx([first, 1 - first], abs=1e-5)


def test_evidence_gives_the_worked_example():
    votes = votes_of(
        ("abc", (30, 10, 0), (1, 0, 0), 1, (-1, -3, -9)),
        ("abc", (10, 30, 0), (1, 0, 0), 1, (-2, -4, -9)),
    )
    assert RULES["evidence"](votes).probabilities[0] == pytest.approx(
        [0.92414, 0.07586, 0], abs=1e-5
    )


def test_evidence_says_so_when_no_client_gives_any():
    with pytest.raises(Unavailable, match="gives evidence"):
        RULES["evidence"](votes_of(("ab", (5, 5), (0.9, 0.1), 0.8)))


def test_with_no_confidence_at_all_the_result_is_the_average():
    votes = votes_of(("ab", (5, 5), (0.9, 0.1), 0), ("ab", (5, 5), (0.4, 0.6), 0))
    assert RULES["confidence"](votes).probabilities[0] == pytest.approx([0.65, 0.35])


def test_a_client_with_one_class_does_not_win_by_its_zero_entropy():
    votes = votes_of(("a", (5,), (1,), 1), ("bc", (5, 5), (0.9, 0.1), 0.7))
    assert RULES["entropy"](votes).probabilities.argmax() == 1


def test_classes_are_matched_by_name_however_they_are_spelled():
    votes = votes_of(
        (("Caf\u00e9", "Straße"), (5, 5), (0.8, 0.2), 1),
        (("STRASSE", "ape", " cafe\u0301"), (5, 5, 5), (0.1, 0.3, 0.6), 1),
    )
    assert votes.labels == ("ape", "Café", "Straße")
    assert RULES["average"](votes).probabilities[0] == pytest.approx([0.15, 0.7, 0.15])


def random_network(seed):
    random = np.random.default_rng(seed)
    statuses, answers = [], []
    for row in range(random.integers(1, 7)):
        labels = tuple(random.permutation(list("abcde"))[: random.integers(1, 6)])
        counts = random.integers(0, 3, len(labels)) * 40 + (np.arange(len(labels)) == 0)
        evidence = -30 * random.random((4, len(labels))) ** 3
        odds = np.exp(evidence)
        answer = Answer(
            odds / odds.sum(1, keepdims=True),
            random.random(4).round(1),
            evidence if not row or random.random() < 0.7 else None,
        )
        statuses.append(client(f"c{row}", labels, tuple(counts.tolist())))
        answers.append(answer)
    return statuses, answers


@pytest.mark.parametrize("rule", STATELESS)
@given(seed=st.integers(0, 10**6))
def test_every_rule_gives_a_distribution_whatever_the_order_or_the_batch(rule, seed):
    statuses, answers = random_network(seed)
    votes = Cohort(statuses).votes(answers)
    combined = RULES[rule](votes, explain=True)
    assert combined.rule != "auto"
    assert combined.probabilities.min() >= 0
    assert combined.probabilities.sum(1) == pytest.approx(np.ones(4), abs=1e-5)
    assert weights(combined).sum(0) == pytest.approx(np.ones(4), abs=1e-5)
    backwards = RULES[rule](Cohort(statuses[::-1]).votes(answers[::-1]))
    assert backwards.probabilities == pytest.approx(combined.probabilities, abs=1e-5)
    alone = RULES[rule](votes.of_images(slice(2, 3)))
    assert alone.probabilities[0] == pytest.approx(combined.probabilities[2], abs=1e-5)
