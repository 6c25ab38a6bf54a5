import numpy as np
import pytest

from coinfer.core.answers import EVIDENCE_FLOOR, Answer, fault
from coinfer.privacy.defences import Defence, defend
from coinfer.strategies import RULES, Cohort
from tests.cohorts import client

DEFENCES = [
    Defence(answer_decimals=1),
    Defence(answer_decimals=6),
    Defence(answer_top_k=1),
    Defence(answer_top_k=3),
    Defence(answer_top_k=2, answer_decimals=2),
    Defence(label_only=True),
]


def answer_from(evidence, confidence=0.5, with_evidence=True):
    evidence = np.array(evidence, np.float32).clip(EVIDENCE_FLOOR, 0)
    probabilities = np.exp(evidence) / np.exp(evidence).sum(1, keepdims=True)
    confidence = np.full(len(evidence), confidence, np.float32)
    exits = np.arange(len(evidence), dtype=np.uint8)
    return Answer(probabilities, confidence, evidence if with_evidence else None, exits)


def test_no_defence_changes_nothing():
    answer = answer_from([[-1, -2]])
    assert defend(answer, Defence()) is answer


@pytest.mark.parametrize("defence", DEFENCES)
@pytest.mark.parametrize("labels", [1, 2, 10, 3000])
@pytest.mark.parametrize("with_evidence", [True, False])
def test_a_defended_answer_is_valid_and_keeps_its_label(defence, labels, with_evidence):
    scales = np.geomspace(0.001, 40, 12)[:, None]
    evidence = -np.random.default_rng(labels).exponential(scales, (12, labels))
    answer = answer_from(evidence, 0.777, with_evidence)
    defended = defend(answer, defence)
    assert fault(defended, 12, labels) is None
    np.testing.assert_allclose(defended.probabilities.sum(1), 1, atol=1e-5)
    kept = defended.probabilities[np.arange(12), answer.probabilities.argmax(1)]
    assert (kept == defended.probabilities.max(1)).all()
    assert (defended.evidence is not None, defended.exits) == (with_evidence, None)


@pytest.mark.parametrize("with_evidence", [True, False])
@pytest.mark.parametrize(
    ("defence", "first", "second"),
    [
        (Defence(label_only=True), [-0.1, -3, -9], [-2, -7, -2.5]),
        (Defence(answer_top_k=2), [-1, -2, -3], [-1, -2, -20]),
        (Defence(answer_decimals=1), [-0.01, -6, -9], [-0.001, -25, -12]),
    ],
)
def test_no_field_tells_apart_what_the_defence_hides(defence, first, second, with_evidence):
    one = defend(answer_from([first], 0.91, with_evidence), defence)
    other = defend(answer_from([second], 0.94, with_evidence), defence)
    np.testing.assert_allclose(one.probabilities, other.probabilities, rtol=1e-6)
    np.testing.assert_allclose(one.confidence, other.confidence, rtol=1e-6)
    np.testing.assert_array_equal(one.evidence, other.evidence)


@pytest.mark.parametrize("defence", DEFENCES)
def test_one_defended_client_cannot_veto_two_others(defence):
    cohort = Cohort([client(name, ("a", "b", "c", "d"), (5, 5, 5, 5)) for name in "xyz"])
    right, wrong = answer_from([[-0.1, -6, -7, -8]]), answer_from([[-4, -1, -2, -3]])
    votes = cohort.votes([defend(answer, defence) for answer in (right, right, wrong)])
    assert RULES["evidence"](votes).probabilities.argmax() == 0


@pytest.mark.parametrize("rule", ["auto", "evidence"])
def test_a_bare_label_wins_only_where_no_other_client_recognises_the_image(rule):
    cohort = Cohort([client("x", ("a", "b"), (500, 500)), client("y", ("c",), (500,))])
    bare = defend(answer_from([[-3], [-3]]), Defence(label_only=True))
    votes = cohort.votes([answer_from([[-0.3, -4], [-3, -4]]), bare])
    assert RULES[rule](votes).probabilities.argmax(1).tolist() == [0, 2]
