import numpy as np
import pytest

from coinfer.core.answers import Answer, fault
from coinfer.datasets.source import Dataset
from coinfer.strategies import RULES, Cohort
from coinfer_lab.liars.experiment import Score, score_lies, table_of
from coinfer_lab.liars.lies import LIES, with_liars
from coinfer_lab.simulation import accuracy
from tests.cohorts import client, weights

LABELS = tuple("abcdef")
TARGETS = np.arange(300) % 6
DATA = Dataset(np.zeros((300, 1, 1, 3), np.uint8), TARGETS, LABELS, np.arange(300))


@pytest.fixture(scope="module")
def honest():
    """Ten noisy clients, each with three of the six classes."""
    random = np.random.default_rng(0)
    clients, answers = [], []
    for number in range(10):
        counts = np.roll([100, 100, 100, 0, 0, 0], number)
        evidence = (2 * np.eye(6)[TARGETS] - 3 + random.normal(0, 0.6, (300, 6))).clip(max=0)
        odds = np.exp(evidence)
        clients.append(client(str(number), LABELS, tuple(counts)))
        answers.append(Answer(odds / odds.sum(1, keepdims=True), odds.max(1), evidence))
    return Cohort(clients).votes(answers)


@pytest.mark.parametrize("lie", [name for name in LIES if name != "nudge"])
def test_two_liars_sway_the_default_rule_and_not_the_robust_one(honest, lie):
    votes = with_liars(honest, TARGETS, LIES[lie], 2)
    assert fault(votes.answers[-1], 300, len(votes.cohort.models[-1].labels)) is None
    alone = accuracy(RULES["auto"](honest), honest, DATA)
    assert accuracy(RULES["auto"](votes), votes, DATA) < alone - 0.1
    assert accuracy(RULES["robust"](votes), votes, DATA) > alone - 0.05


def test_a_plain_liar_has_next_to_no_weight(honest):
    votes = with_liars(honest, TARGETS, LIES["random"], 1)
    assert weights(RULES["robust"](votes, explain=True))[-1].max() < 0.01


def test_an_images_result_does_not_depend_on_its_batch(honest):
    single = RULES["robust"](honest.of_images(slice(7, 8))).probabilities
    np.testing.assert_allclose(single[0], RULES["robust"](honest).probabilities[7], atol=1e-6)


def test_the_experiment_scores_each_lie_on_each_draw(honest):
    scores = [Score(**score) for score in score_lies(honest, DATA, 2, 2, lambda done: None)]
    assert {len(score.accuracies) for score in scores if score.liars} == {2}
    assert len(table_of(scores).splitlines()) == 2 + 2 * (1 + len(LIES))
