import numpy as np
import pytest

from coinfer.audit import metrics
from coinfer.audit.attacks import calibrated, run_attacks
from coinfer.audit.attacks.observed import Observed, References, split_true
from coinfer.audit.matching import matched
from coinfer.audit.verdicts import judge
from coinfer.audit.wording import summarise
from coinfer.core.answers import Answer

LABELS = list("abcd")


def softmax(logits):
    values = np.exp(logits - logits.max(-1, keepdims=True))
    return (values / values.sum(-1, keepdims=True)).astype(np.float32)


def simulated(seed, images, boost=0.0, hardness=2.0, boosted=None):
    """Answers of a model that gives members' true labels `boost` more logits."""
    random = np.random.default_rng(seed)
    targets = np.tile(random.choice(4, images, p=[0.7, 0.2, 0.1, 0]), 2)
    is_member = np.arange(2 * images) < images
    ease = random.normal(targets, hardness)
    true = np.eye(4)[targets]

    def model(saw):
        return softmax(random.normal(0, 0.3, true.shape) + true * (ease + boost * saw)[:, None])

    probabilities = model(is_member & (np.arange(2 * images) < (boosted or images)))
    answer = Answer(
        probabilities,
        probabilities.max(1),
        np.log(probabilities).clip(-30),
        (probabilities.max(1) < 0.8).astype(np.uint8),
    )
    halves = random.random((2, 2 * images)) < 0.5
    saw = np.array([halves[0], ~halves[0], halves[1], ~halves[1]])
    references = References(*split_true(np.array([model(each) for each in saw]), targets), saw)
    return Observed(answer, targets, is_member, random.random(2 * images), references)


def test_each_attack_follows_its_formula():
    probabilities = np.array([[0.7, 0.2, 0.1], [0.5, 0.4, 0.1]], np.float32)
    answer = Answer(probabilities, np.array([0.9, 0.3]), -probabilities, np.array([0, 2], np.uint8))
    references = References(np.array([[0.5, 0.8]]), np.array([[0.5, 0.2]]), np.zeros((1, 2), bool))
    observed = Observed(
        answer, np.array([0, 1]), np.array([True, False]), np.array([1.0, 3.0]), references
    )
    log = np.log
    expected = {
        "posterior": [0.7 - 1, 0.5 - 1],
        "loss": log([0.7, 0.4]),
        "entropy": [
            0.3 * log(0.7) + 0.2 * log(0.8) + 0.1 * log(0.9),
            0.6 * log(0.4) + 0.5 * log(0.5) + 0.1 * log(0.9),
        ],
        "label": [1, 0],
        "confidence": [0.9, 0.3],
        "evidence": [-0.7, -0.4],
        "exit": [0, -2],
        "timing": [-1, -3],
        "lira": [log(0.7 / 0.3), log(0.4 / 0.6) - log(4)],
        "rmia": [1, 0.5],
    }
    scores = run_attacks(observed)
    for name, values in expected.items():
        np.testing.assert_allclose(scores[name], values, rtol=1e-5, err_msg=name)


def test_rmia_counts_the_images_that_one_beats_by_gamma():
    # The ratios are 0.9 / 0.35, 0.9 / 1 and 0.35 / 0.35.
    scores = calibrated.rmia_scores(np.array([0.9, 0.9, 0.35]), np.array([0.0, 1, 0]), gamma=2)
    np.testing.assert_allclose(scores, [2 / 3, 0, 0])


def test_attacks_without_their_field_are_left_out():
    full = simulated(0, 20)
    bare = Observed(
        Answer(full.answer.probabilities, full.answer.confidence), full.targets, full.is_member
    )
    assert set(run_attacks(full)) - set(run_attacks(bare)) == {
        "evidence",
        "exit",
        "timing",
        "lira",
        "rmia",
    }


def test_saturated_probabilities_are_still_ranked():
    probabilities = softmax(np.array([[40.0, 0], [20, 0]]))
    assert (probabilities[:, 0] == 1).all()
    observed = Observed(
        Answer(probabilities, np.ones(2)), np.zeros(2, int), np.array([True, False])
    )
    scores = run_attacks(observed)
    assert all(scores[name][0] > scores[name][1] for name in ("posterior", "loss", "entropy"))


def test_reference_models_see_a_leak_that_hard_images_hide():
    attacks = judge(simulated(0, 300, boost=1, hardness=6), LABELS, 0.01).attacks
    assert not attacks["loss"].significant
    assert attacks["lira"].auc > 0.9
    assert attacks["rmia"].auc > attacks["loss"].auc


@pytest.mark.parametrize(
    ("images", "audits"), [(20, 100), pytest.param(200, 200, marks=pytest.mark.slow)]
)
def test_false_alarms_stay_within_the_level(images, audits):
    verdicts = [judge(simulated(seed, images), LABELS, 0.05).verdict for seed in range(audits)]
    assert verdicts.count("leaks") <= 0.05 * audits


def test_a_few_images_that_are_sure_to_be_found_are_a_leak():
    findings = judge(simulated(0, 2000, boost=10, boosted=25), LABELS, 0.01)
    assert "a few training images" in summarise(findings, "Its answers")
    lira = findings.attacks["lira"]
    assert lira.auc < 0.53
    assert lira.significant


@pytest.mark.parametrize(
    ("images", "boost", "verdict"),
    [
        (3, 9, "too little data"),
        (99, 0, "too little data"),
        (100, 0, "no leak found"),
        (30, 9, "leaks"),
    ],
)
def test_few_images_can_show_a_leak_but_never_clear_a_model(images, boost, verdict):
    assert judge(simulated(1, images, boost), LABELS, 0.01).verdict == verdict


@pytest.mark.parametrize(("images", "rates"), [(30, []), (100, ["0.1"]), (833, ["0.1", "0.01"])])
def test_rates_that_the_sample_cannot_show_are_left_out(images, rates):
    assert list(judge(simulated(0, images), LABELS, 0.01).attacks["loss"].tpr_at_fpr) == rates


def test_matching_removes_the_class_mix_as_a_signal():
    random = np.random.default_rng(0)
    targets = np.concatenate([random.choice(2, 3000, p=[0.9, 0.1]), random.choice(10, 3000)])
    is_member = np.arange(6000) < 3000
    scores = random.normal(-targets)
    rows = matched(targets, is_member, 500, random)
    members, others = rows[is_member[rows]], rows[~is_member[rows]]
    assert len(set(members)) == len(set(others)) == 500
    assert sorted(targets[members]) == sorted(targets[others])
    assert metrics.auc(scores[is_member], scores[~is_member]) > 0.85
    assert metrics.auc(scores[members], scores[others]) == pytest.approx(0.5, abs=0.05)
