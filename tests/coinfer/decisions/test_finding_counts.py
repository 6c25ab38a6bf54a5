"""A pooled head of findings, the counts that sites give about it, and what is made of them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from coinfer.core.arrays import unit_length
from coinfer.core.decisions import CLEARED, UNKNOWN
from coinfer.core.findings import ABSENT, NOT_KNOWN, PRESENT
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.decisions import counting
from coinfer.decisions.findings.counts import JudgedFindings
from coinfer.decisions.orders import Standalone
from coinfer.errors import InvalidInput
from coinfer.privacy.noise import add_noise
from coinfer.strategies import AUTO, STRATEGIES
from tests.coinfer.decisions.validating import calibrated, farthest_move, figures, pooled, sheet_of
from tests.coinfer.strategies.sites import ENCODER, Site, Sites, drawn


def patients(images, seed, rates=(0.3, 0.2, 0.1), columns=(0, 1, 2)):
    """Features and marks. The first finding is plain to see, and the others are faint."""
    random = np.random.default_rng(seed)
    marks = random.random((images, 3)) < rates
    features = random.normal(0, 0.1, (images, ENCODER.width)) + np.eye(ENCODER.width)[-1]
    features[:, :3] += marks * [0.5, 0.25, 0.25]
    return unit_length(features).astype("f4"), marks[:, columns].astype(np.int8)


def network_of(*columns):
    network = Sites(strategy := STRATEGIES["findings"])
    for seed, own in enumerate(columns):
        site = Site(STRATEGIES["ridge"], "a")
        site.head = strategy.head.fit(*patients(300, seed, columns=own), len(own))
        labels, counts = tuple("abc"[c] for c in own), tuple(site.head.counts.astype(int).tolist())
        model = ModelSpec(labels, counts, str(seed), encoder=ENCODER.digest, width=ENCODER.width)
        site.model = site.head.describe(replace(model, strategy=strategy.name))
        status = ClientStatus(str(seed), recipe="any")
        network.declare(network.membership.admit(status, site, str(seed), "there"), site)
    return network


@pytest.fixture(autouse=True)
def seeded_noise(monkeypatch):
    entropy = np.random.default_rng(0).bytes
    monkeypatch.setattr(counting, "add_noise", partial(add_noise, entropy=entropy))


@pytest.fixture(scope="module")
def head():
    return pooled(network_of((0, 1), (1, 2)))


@pytest.mark.parametrize("columns", [[(0, 1, 2)], [(0,), (1, 2), (0, 2)], [(0, 1), (1,), (1, 2)]])
def test_the_pooled_head_gives_what_the_network_does(columns):
    network, features = network_of(*columns), patients(50, 9)[0]
    stored = Standalone(head=pooled(network), normal="", calibration=None).model_dump_json()
    asked = AUTO(network.votes(features=features))
    own = Standalone.model_validate_json(stored).result(features)
    assert (type(own), own.rule, own.labels) == (type(asked), asked.rule, asked.labels)
    np.testing.assert_allclose(own.probabilities, asked.probabilities, atol=2e-5)


@pytest.mark.parametrize(("images", "sigma"), [(300, 0), (4000, 0.6)])
def test_counts_keep_each_finding_to_its_aims(head, images, sigma):
    (features, marks), draws = patients(4000, 99), []
    for seed in range(6):
        sites = [
            (*patients(images, 10 + 2 * seed + site, columns=own), None, sigma, own)
            for site, own in enumerate([(0, 1), (1, 2)])
        ]
        answers = calibrated(head, sites)
        result = answers.result(features)
        is_absent, is_present = result.findings == ABSENT, result.findings == PRESENT
        draws.append(
            {
                "missed": (is_absent * marks).sum(0) / marks.sum(0),
                "wrong": np.mean(marks[is_present] == 0),
                "unknown": np.mean(result.decisions == UNKNOWN),
                "bias": np.abs(result.probabilities.mean(0) - marks.mean(0)),
                "ruled out": is_absent.sum(0) / (marks == 0).sum(0),
                "cleared": np.mean(result.flags[~marks.any(1)] == CLEARED),
                "found": is_present[marks[:, 0] > 0, 0].mean(),
                "caught": np.mean(answers.result(drawn("efg" * 30)).decisions == UNKNOWN),
            }
        )
    mean = {name: np.mean([draw[name] for draw in draws], 0) for name in draws[0]}
    assert max(*mean["missed"], mean["wrong"], mean["unknown"], *mean["bias"]) <= 0.05, mean
    assert min(*mean["ruled out"], mean["found"], 2 * mean["cleared"]) > 0.3, mean
    assert mean["caught"] > 0.95


@pytest.mark.parametrize(("positives", "slices"), [(4, 1), (8, 1), (6, 30)])
def test_few_patients_with_a_finding_give_a_safe_cut_or_none(head, positives, slices):
    new, missed = patients(1000, 99, rates=(0.3, 0.2, 1))[0], []
    for seed in range(20):
        parts = patients(40, seed, (0.3, 0.2, 0)), patients(positives, 50 + seed, (0.3, 0.2, 1))
        features, marks = (np.vstack(each).repeat(slices, 0) for each in zip(*parts, strict=True))
        answers = calibrated(head, [(features, marks, np.arange(len(marks)) // slices)])
        missed.append(np.mean(answers.result(new).findings[:, 2] == ABSENT))
        assert bool(answers.calibration.cuts["c"]) <= (positives >= 5)
    assert np.mean(missed) <= 0.05


def test_a_few_patients_many_slices_do_not_vouch_for_present(head):
    parts = patients(40, 0, 0), patients(6, 1, (1, 0, 0))
    features, marks = (np.vstack(each).repeat(30, 0) for each in zip(*parts, strict=True))
    for slices in 1, 30:
        calibration = calibrated(
            head, [(features, marks, np.arange(len(marks)) // slices)]
        ).calibration
        assert ("a" in calibration.never_sure) == (slices > 1)


@pytest.mark.parametrize("columns", [(0, 1, 2), (2,)])
@pytest.mark.parametrize("steps", [("cuts", "report"), ("comparison",)])
def test_a_patient_with_all_findings_moves_what_one_spend_covers_by_at_most_one_sigma(
    head, monkeypatch, steps, columns
):
    answers = calibrated(head, [patients(600, 0)])
    monkeypatch.setattr(counting, "add_noise", lambda values, deviation: values / deviation)
    features, marks = patients(36, 1, rates=0.7, columns=columns)
    marks[:2], marks[-4:, 1:] = 1, NOT_KNOWN
    groups = np.r_[np.arange(12), 12 + np.arange(24) // 4]
    move = farthest_move(steps, answers, features, marks, groups, columns=columns)
    assert move == pytest.approx(1, abs=1e-6)
    with pytest.raises(InvalidInput):
        JudgedFindings.tables("bars", 3)


@pytest.mark.slow
@pytest.mark.parametrize(("copies", "sigma"), [(3, 0), (1, 0.6)])
def test_intervals_hold_each_findings_true_figures(head, copies, sigma):
    answers = calibrated(head, [patients(2000, 0)])

    def row(images, seed, copies=1, sigma=0.0):
        features, marks = (np.repeat(each, copies, 0) for each in patients(images, seed))
        sheet = sheet_of("report", answers, features, marks, np.arange(len(marks)) // copies, sigma)
        return figures(answers, site=sheet)["overall"]["findings"]["b"]

    truth, draws = row(40_000, 1), [row(1000, seed, copies, sigma) for seed in range(2, 42)]
    for name in "sensitivity", "specificity", "auc":
        low, high = np.transpose([draw[f"{name}_interval"] for draw in draws])
        assert np.mean((low <= truth[name]) & (truth[name] <= high)) > 0.8, name
        assert np.mean(high - low) < 0.3, name


def test_a_site_counts_for_its_own_findings_and_a_few_cannot_be_had_by_subtraction(head):
    answers = calibrated(head, [patients(600, 0)])
    features, marks = patients(200, 1, rates=(0.3, 0.2, 0), columns=(1, 2))
    marks[:3, 1] = 1
    found = figures(
        answers,
        large=sheet_of("report", answers, *patients(300, 2)),
        small=sheet_of("report", answers, features, marks, columns=(1, 2)),
        noisy=sheet_of("report", answers, *patients(300, 3, columns=(1,)), None, 1, (1,)),
    )
    overall, (large, small, noisy) = (
        found["overall"]["findings"],
        (s["findings"] for s in found["sites"].values()),
    )
    assert (list(small), list(noisy), overall["a"]) == (["b", "c"], ["b"], large["a"])
    assert set(small["c"].values()) == {None}
    assert overall["c"]["sensitivity_interval"] == large["c"]["sensitivity_interval"]
    assert overall["b"]["images"] > large["b"]["images"]
