"""A pooled head, the counts that sites give about it, and what is made of them."""

import asyncio
import math
from functools import partial

import numpy as np
import pytest

from coinfer.core.decisions import CLEARED, SURE, UNKNOWN
from coinfer.decisions import counting
from coinfer.decisions.calibration import Aims
from coinfer.decisions.counting import Judged, count
from coinfer.decisions.counts import TABLES
from coinfer.decisions.from_counts import with_bars, with_cuts
from coinfer.decisions.orders import CountOrder, Standalone, Subject
from coinfer.evaluation.validation import figures
from coinfer.privacy.noise import add_noise
from coinfer.strategies import AUTO, STRATEGIES
from coinfer.strategies.ridge.pooled_head import PooledHead, pooled_subspace
from tests.coinfer.strategies.sites import Sites, drawn

LABELS = "abc"


def pooled(network):
    ready = network.membership.ready()
    sums, images = [c.link.head.sums for c in ready.clients], [sum(m.counts) for m in ready.models]
    subspace = pooled_subspace(ready.cohort, ready.contributions, sums, images)
    return PooledHead.of(ready.cohort, asyncio.run(ready.plan()), sums, subspace)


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


def counts_of(step, answers, features, targets, groups=None, sigma=0.0):
    subject = Subject(snapshot="v", answers=answers, model_id="", columns=(0, 1, 2))
    rival = subject if step == "comparison" else None
    order = CountOrder(step=step, validation="0" * 16, key="0" * 16, subject=subject, rival=rival)
    groups = np.arange(len(targets)) if groups is None else groups
    judged = Judged.by(subject, features, targets, groups % 10)
    rival = judged.alone(subject, judged.result.probabilities[:, ::-1])
    return count(order, features, (judged, rival), groups, groups % 10, sigma)


def calibrated(head, sites, sigma=0.0):
    def answers(calibration):
        return Standalone(head=head, normal="a", calibration=calibration)

    counts = [(counts_of("cuts", answers(None), *s, sigma=sigma), np.ones(3, bool)) for s in sites]
    first = with_cuts(counts, head, Aims(error=0.05, normal="a"), {})
    counts = [counts_of("bars", answers(first), *site, sigma=sigma) for site in sites]
    return answers(with_bars(counts, head, first))


@pytest.mark.parametrize("seed", range(5))
def test_the_pooled_head_gives_what_the_network_does(seed):
    random = np.random.default_rng(seed)
    holdings = ["".join(random.choice([*"abcde"], random.integers(2, 60))) for _ in range(seed + 1)]
    network, features = Sites(STRATEGIES["ridge"], *holdings), hard(50, seed)[0]
    asked = AUTO(network.votes(features=features))
    own = PooledHead.model_validate_json(pooled(network).model_dump_json()).result(features)
    assert list(own.labels) == list(asked.labels)
    np.testing.assert_allclose(own.probabilities, asked.probabilities, atol=2e-5)
    np.testing.assert_allclose(own.misfit, asked.misfit, atol=2e-5)


@pytest.mark.parametrize(("images", "sigma"), [(200, 0), (4000, 0.6)])
def test_counts_keep_the_flag_and_sure_to_their_aims(head, images, sigma):
    (features, targets), rates = hard(4000, 99), []
    for seed in range(10):
        answers = calibrated(head, [hard(images, 3 * seed + site) for site in range(3)], sigma)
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
    answers = calibrated(head, [hard(600, 0)]).model_copy(update={"normal": normal})
    features, targets = hard(60, 1)
    groups, moves = np.r_[np.arange(20), 20 + np.arange(40) // 4], []
    for group in np.unique(groups):
        rows, squares = groups != group, 0
        for step in steps:
            whole = counts_of(step, answers, features, targets, groups, sigma=1).tables
            less = counts_of(step, answers, features[rows], targets[rows], groups[rows], 1).tables
            squares += sum(np.square(np.subtract(whole[n], less[n])).sum() for n in whole)
        moves.append(math.sqrt(squares))
    assert 0.55 < max(moves) <= 1 + 1e-6
    tables = [table for step in steps for table in TABLES[step].values()]
    for half in 0, 1:
        assert sum(table.share for table in tables if half in table.halves) <= 1 + 1e-9


@pytest.mark.parametrize(("copies", "sigma"), [(1, 0), (5, 0), (1, 0.6)])
def test_intervals_hold_the_true_figures_with_groups_and_noise(head, copies, sigma):
    answers = calibrated(head, [hard(2000, 0)])

    def overall(images, seed, copies=1, sigma=0.0):
        features, targets = (np.repeat(each, copies, 0) for each in hard(images, seed))
        counts = counts_of(
            "report", answers, features, targets, np.arange(len(targets)) // copies, sigma
        )
        return figures({"site": counts}, LABELS, True, (True, False))["overall"]

    truth, draws = overall(40_000, 1), [overall(400, seed, copies, sigma) for seed in range(2, 62)]
    for name in "sensitivity", "specificity", "auc", "accuracy", "sure":
        low, high = np.transpose([draw[f"{name}_interval"] for draw in draws])
        assert np.mean((low <= truth[name]) & (truth[name] <= high)) > 0.8, name
        assert np.mean(high - low) < 0.4, name


def test_a_figure_on_few_images_is_suppressed_and_cannot_be_had_by_subtraction(head):
    answers, (features, targets) = calibrated(head, [hard(600, 0)]), hard(300, 1)
    rows = np.r_[np.flatnonzero(targets == 0), np.flatnonzero(targets > 0)[:3]]
    small = counts_of("report", answers, features[rows], targets[rows])
    sites = {"large": counts_of("report", answers, *hard(300, 2)), "small": small}
    found = figures(sites, LABELS, True, (True, False))
    assert found["sites"]["small"]["sensitivity"] is None
    assert found["sites"]["small"]["specificity"] is None
    assert found["sites"]["small"]["accuracy"] is not None
    assert found["overall"]["sensitivity"] == found["sites"]["large"]["sensitivity"]


def test_no_image_is_judged_by_cuts_that_its_own_fold_set(head):
    features, targets = hard(400, 0)
    folds, answers = np.arange(400) % 10, Standalone(head=head, normal="a", calibration=None)
    # Abnormal images that look normal drag the flag's cut down, and they are all in one fold.
    features[folds == 3], targets[folds == 3] = drawn("a" * 40), 1
    sites = [(counts_of("cuts", answers, features, targets), np.ones(3, bool))]
    aims = Aims(error=0.05, normal="a")
    whole, *fits = (with_cuts(sites, head, aims, {}, fold) for fold in (None, *range(10)))
    answers = Standalone(head=head, normal="a", calibration=whole)
    subject = Subject(snapshot="v", answers=answers, folds=fits, model_id="", columns=(0, 1, 2))
    assert np.mean(answers.result(features).flags[folds == 3] != CLEARED) > 0.5
    assert Judged.by(subject, features, targets, folds).is_flagged[folds == 3].mean() < 0.2


def test_a_tiny_noisy_site_does_not_spoil_the_cuts_of_exact_ones(head):
    answers, aims = (
        Standalone(head=head, normal="a", calibration=None),
        Aims(error=0.05, normal="a"),
    )
    exact = counts_of("cuts", answers, *hard(600, 0)), np.ones(3, bool)
    noisy = counts_of("cuts", answers, *hard(20, 1), sigma=3.7), np.ones(3, bool)
    assert with_cuts([exact, noisy], head, aims, {}) == with_cuts([exact], head, aims, {})


@pytest.mark.parametrize("sigma", [0, 1])
def test_counts_that_no_images_give_are_refused(head, sigma):
    answers = calibrated(head, [hard(600, 0)])
    for step in TABLES:
        counts = counts_of(step, answers, *hard(100, 1), sigma=sigma)
        assert counts.fits(step, 3, 100)
        for name, values in counts.tables.items():
            for wrong in values[1:], (-500, *values[1:]), (5000, *values[1:]):
                spoilt = counts.model_copy(update={"tables": counts.tables | {name: wrong}})
                assert not spoilt.fits(step, 3, 100)


def test_a_large_noisy_site_has_its_say_in_the_flag(head):
    answers, aims = (
        Standalone(head=head, normal="a", calibration=None),
        Aims(error=0.05, normal="a"),
    )
    features, targets = hard(600, 1)
    features[:100], targets[:100] = drawn("a" * 100), 1
    exact = counts_of("cuts", answers, *hard(600, 0)), np.ones(3, bool)
    noisy = counts_of("cuts", answers, features, targets, sigma=1.1), np.ones(3, bool)
    cuts = [with_cuts(sites, head, aims, {}).flag_cut for sites in ([exact, noisy], [exact])]
    assert (cuts[0] or 0) < cuts[1] / 10


def test_only_a_comparison_may_name_a_second_model(head):
    answers = Standalone(head=head, normal="", calibration=None)
    own = Subject(snapshot="v", answers=answers, model_id="", columns=(0, 1, 2))
    with pytest.raises(ValueError, match="rival"):
        CountOrder(step="bars", validation="0" * 16, key="0" * 16, subject=own, rival=own)
