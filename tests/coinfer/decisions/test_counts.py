"""A pooled head, the counts that sites give about it, and what is made of them."""

from functools import partial

import numpy as np
import pytest

from coinfer.core.decisions import CLEARED, SURE, UNKNOWN
from coinfer.decisions import counting
from coinfer.decisions.class_counts import JudgedClasses
from coinfer.decisions.orders import CountOrder, Standalone, Subject
from coinfer.privacy.noise import add_noise
from coinfer.strategies import AUTO, STRATEGIES
from coinfer.strategies.ridge.pooled_head import PooledClasses
from tests.coinfer.decisions.validating import (
    calibrated,
    farthest_move,
    figures,
    fits_on,
    pooled,
    sheet_of,
)
from tests.coinfer.strategies.sites import Sites, drawn

LABELS = "abc"


@pytest.fixture(autouse=True)
def seeded_noise(monkeypatch):
    entropy = np.random.default_rng(0).bytes
    monkeypatch.setattr(counting, "add_noise", partial(add_noise, entropy=entropy))


@pytest.fixture(scope="module")
def head():
    return pooled(Sites(STRATEGIES["ridge"], "ab" * 40, "bc" * 40))


def hard(images, seed):
    """Features that lie between two classes as often as not, and their targets."""
    random = np.random.default_rng(seed)
    targets, others = random.integers(0, 3, (2, images))
    own, other = (drawn([LABELS[each] for each in rows], seed) for rows in (targets, others))
    mixed = own + random.exponential(0.4, (images, 1)) * other
    return (mixed / np.linalg.norm(mixed, axis=1, keepdims=True)).astype("f4"), targets


@pytest.mark.parametrize("seed", range(5))
def test_the_pooled_head_gives_what_the_network_does(seed):
    random = np.random.default_rng(seed)
    holdings = ["".join(random.choice([*"abcde"], random.integers(2, 60))) for _ in range(seed + 1)]
    network, features = Sites(STRATEGIES["ridge"], *holdings), hard(50, seed)[0]
    asked = AUTO(network.votes(features=features))
    own = PooledClasses.model_validate_json(pooled(network).model_dump_json()).result(features)
    assert list(own.labels) == list(asked.labels)
    np.testing.assert_allclose(own.probabilities, asked.probabilities, atol=2e-5)
    np.testing.assert_allclose(own.misfit, asked.misfit, atol=2e-5)


@pytest.mark.parametrize(("images", "sigma"), [(200, 0), (4000, 0.6)])
def test_counts_keep_the_flag_and_sure_to_their_aims(head, images, sigma):
    (features, targets), rates = hard(4000, 99), []
    for seed in range(10):
        answers = calibrated(
            head, [hard(images, 3 * seed + site) for site in range(3)], "a", sigma=sigma
        )
        result, strangers = answers.result(features), answers.result(drawn("fgh" * 30))
        cleared, sure = result.flags == CLEARED, result.decisions == SURE
        is_wrong = result.probabilities.argmax(1) != targets
        unknown = (np.mean(each.decisions == UNKNOWN) for each in (result, strangers))
        rates.append(
            [
                cleared[targets > 0].mean(),
                is_wrong[sure].mean(),
                cleared[targets == 0].mean(),
                sure.mean(),
                *unknown,
            ]
        )
    missed, wrong, cleared, sure, unknown, caught = np.mean(rates, 0)
    assert max(missed, wrong, unknown) <= 0.05
    assert min(cleared, sure) > 0.4
    assert caught > 0.95


@pytest.mark.parametrize("normal", ["a", ""])
@pytest.mark.parametrize("steps", [("cuts", "bars", "report"), ("comparison",)])
def test_one_group_moves_all_that_one_spend_covers_by_at_most_one_sigma(
    head, monkeypatch, steps, normal
):
    monkeypatch.setattr(counting, "add_noise", lambda values, deviation: values / deviation)
    answers = calibrated(head, [hard(600, 0)], "a").model_copy(update={"normal": normal})
    features, targets = hard(60, 1)
    groups = np.r_[np.arange(20), 20 + np.arange(40) // 4]
    assert 0.55 < farthest_move(steps, answers, features, targets, groups) <= 1 + 1e-6


@pytest.mark.parametrize(("copies", "sigma"), [(1, 0), (5, 0), (1, 0.6)])
def test_intervals_hold_the_true_figures_with_groups_and_noise(head, copies, sigma):
    answers = calibrated(head, [hard(2000, 0)], "a")

    def overall(images, seed, copies=1, sigma=0.0):
        features, targets = (np.repeat(each, copies, 0) for each in hard(images, seed))
        counts = sheet_of(
            "report", answers, features, targets, np.arange(len(targets)) // copies, sigma
        )
        return figures(answers, site=counts)["overall"]

    truth, draws = overall(40_000, 1), [overall(400, seed, copies, sigma) for seed in range(2, 62)]
    for name in "sensitivity", "specificity", "auc", "accuracy", "sure":
        low, high = np.transpose([draw[f"{name}_interval"] for draw in draws])
        assert np.mean((low <= truth[name]) & (truth[name] <= high)) > 0.8, name
        assert np.mean(high - low) < 0.4, name


def test_a_figure_on_few_images_is_suppressed_and_cannot_be_had_by_subtraction(head):
    answers, (features, targets) = calibrated(head, [hard(600, 0)], "a"), hard(300, 1)
    rows = np.r_[np.flatnonzero(targets == 0), np.flatnonzero(targets > 0)[:3]]
    small = sheet_of("report", answers, features[rows], targets[rows])
    sites = {"large": sheet_of("report", answers, *hard(300, 2)), "small": small}
    found = figures(answers, **sites)
    assert found["sites"]["small"]["sensitivity"] is None
    assert found["sites"]["small"]["specificity"] is None
    assert found["sites"]["small"]["accuracy"] is not None
    assert found["overall"]["sensitivity"] == found["sites"]["large"]["sensitivity"]


def test_no_image_is_judged_by_cuts_that_its_own_fold_set(head):
    features, targets = hard(400, 0)
    folds = np.arange(400) % 10
    # Abnormal images that look normal drag the flag's cut down, and they are all in one fold.
    features[folds == 3], targets[folds == 3] = drawn("a" * 40), 1
    whole, *fits = fits_on(head, [(features, targets)], "a")
    answers = Standalone(head=head, normal="a", calibration=whole)
    subject = Subject(snapshot="v", answers=answers, folds=fits, model_id="", columns=(0, 1, 2))
    assert np.mean(answers.result(features).flags[folds == 3] != CLEARED) > 0.5
    truths = [LABELS[each] for each in targets]
    judged = JudgedClasses.by(subject, features, truths, folds, np.ones(400, int))
    assert judged.is_flagged[folds == 3].mean() < 0.2


def test_sites_that_are_too_noisy_alone_set_the_limit_for_unknown_together(head):
    """A noisy release understates how far apart the images usually lie."""
    subspace = head.subspace.model_copy(update={"usual": head.subspace.usual / 10})
    tight, features = head.model_copy(update={"subspace": subspace}), hard(1000, 99)[0]
    answers = calibrated(tight, [hard(100, site) for site in range(12)], "a", sigma=1.1)
    assert np.mean(answers.result(features).decisions == UNKNOWN) < 0.15
    assert np.mean(answers.result(drawn("fgh" * 30)).decisions == UNKNOWN) > 0.9


def test_a_tiny_noisy_site_does_not_spoil_the_cuts_of_exact_ones(head):
    exact, noisy = hard(600, 0), (*hard(20, 1), None, 3.7)
    assert fits_on(head, [exact, noisy], "a") == fits_on(head, [exact], "a")


@pytest.mark.parametrize("sigma", [0, 1])
def test_counts_that_no_images_give_are_refused(head, sigma):
    answers = calibrated(head, [hard(600, 0)], "a")
    for step in "cuts", "bars", "report", "comparison":
        sheet = sheet_of(step, answers, *hard(100, 1), sigma=sigma)
        assert sheet.fits(100)
        for name, values in (counts := sheet.counts).tables.items():
            for wrong in values[1:], (-500, *values[1:]), (5000, *values[1:]):
                spoilt = counts.model_copy(update={"tables": counts.tables | {name: wrong}})
                for each in spoilt, counts.model_copy(update={"cases": {1: spoilt}}):
                    assert not sheet._replace(counts=each).fits(100)


def test_a_large_noisy_site_has_its_say_in_the_flag(head):
    features, targets = hard(600, 1)
    features[:100], targets[:100] = drawn("a" * 100), 1
    exact, noisy = hard(600, 0), (features, targets, None, 1.1)
    cuts = [fits_on(head, sites, "a")[0].flag_cut for sites in ([exact, noisy], [exact])]
    assert (cuts[0] or 0) < cuts[1] / 10


def test_cases_get_cuts_of_their_own_unless_a_site_adds_noise(head):
    def site(cases, seed):
        """Ten images each. In half of the cases, two are abnormal."""
        features, targets = hard(40 * cases, seed)
        is_ill = (np.arange(10 * cases) % 20) < 2
        rows = np.flatnonzero(targets == 0)[: 10 * cases]
        rows[is_ill] = np.flatnonzero(targets == 1)[:cases]
        return features[rows], targets[rows], np.arange(10 * cases) // 10

    held_out = site(400, 0)
    answers = calibrated(head, [held_out], "a", cases=held_out[2])
    plain = Standalone(
        head=head, normal="a", calibration=answers.calibration.model_copy(update={"cases": {}})
    )
    new = site(1000, 1)
    own, safe = (
        figures(each, site=sheet_of("report", each, *new, cases=new[2]))["cases"]["9 to 10"]
        for each in (answers, plain)
    )
    assert (own["images"], answers.calibration.cases[2].images) == (1000, 400)
    assert own["sensitivity"] >= 0.93
    assert own["unknown"] <= 0.05 < safe["unknown"]
    assert own["specificity"] > safe["specificity"]
    assert not calibrated(
        head, [held_out, (*held_out, 1)], "a", cases=held_out[2]
    ).calibration.cases


def test_cases_smaller_than_the_sites_own_keep_to_the_miss(head):
    def site(cases, size, seed):
        """Half of the cases are abnormal, in every image."""
        features, targets = hard(4 * cases * size, seed)
        rows = np.concatenate([np.flatnonzero(targets == t)[: cases * size // 2] for t in (0, 1)])
        return features[rows], targets[rows], np.arange(cases * size) // size

    held_out, new = site(200, 4, 0), site(1000, 2, 1)
    answers = calibrated(head, [held_out], "a", cases=held_out[2])
    assert answers.calibration.cases_by_sizes == {"4": 200}
    small, alone = (answers.result(new[0], size) for size in (2, 1))
    assert (small.flags == alone.flags).all()
    assert (answers.result(new[0], 4).flags != alone.flags).any()
    sheet = sheet_of("report", answers, *new, cases=new[2])
    assert figures(answers, site=sheet)["cases"]["2"]["sensitivity"] >= 0.95
    assert sheet.fits(2000)
    elsewhere = sheet.counts.model_copy(update={"cases": {2: sheet.counts.cases[1]}})
    assert not sheet._replace(counts=elsewhere).fits(2000)


@pytest.mark.parametrize("many_are_faint", [False, True])
def test_the_flag_and_each_class_go_by_patients_and_by_images(head, many_are_faint):
    """Some patients have 40 like slices. They are all plain, or all faint."""
    features, targets = hard(900, 0)
    of_truth = head.result(features).probabilities[np.arange(900), targets]
    by_ease = np.flatnonzero(targets == 1)[of_truth[targets == 1].argsort()]
    rows = np.r_[np.arange(900), (by_ease[:10] if many_are_faint else by_ease[-100:]).repeat(39)]
    answers = calibrated(head, [(features[rows], targets[rows], rows)], "a")
    for own in np.arange(900), rows:
        result = answers.result(features[own])
        assert np.mean(result.flags[targets[own] > 0] == CLEARED) <= 0.05
        assert result.candidates[targets[own] == 1, 1].mean() >= 0.95


def test_only_a_comparison_may_name_a_second_model(head):
    answers = Standalone(head=head, normal="", calibration=None)
    own = Subject(snapshot="v", answers=answers, model_id="", columns=(0, 1, 2))
    with pytest.raises(ValueError, match="rival"):
        CountOrder(step="bars", validation="0" * 16, key="0" * 16, subject=own, rival=own)
