"""Ridge regression for each finding, and its noisy release."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coinfer.core.arrays import unit_length
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.strategies import AUTO, STRATEGIES, Cohort
from coinfer.strategies.findings.head import STIFFNESS, FindingsHead
from coinfer.strategies.findings.release import noisy_release, released
from coinfer.strategies.findings.strategy import totals
from coinfer.strategies.planning import CohortPlan, pooled
from coinfer.strategies.ridge.algebra import penalty_of
from coinfer.strategies.ridge.release import Images
from tests.coinfer.strategies.test_release import Noted

FINDINGS = STRATEGIES["findings"]


def site(images, findings, seed, width=6, offset=1):
    random = np.random.default_rng(seed)
    features = unit_length(random.normal(offset, 1, (images, width)))
    marks = (features[:, :findings] > np.quantile(features, 0.7)).astype(np.int8)
    marks[1:][random.random(marks[1:].shape) < 0.15] = -1
    return features, marks


def described(head, labels, width):
    counts = tuple(head.counts.astype(int).tolist())
    return head.describe(ModelSpec(tuple(labels), counts, "id", strategy="findings", width=width))


def votes_of(heads, labels, queries, late=()):
    models = [described(*pair, queries.shape[1]) for pair in zip(heads, labels, strict=True)]
    cohort = Cohort([ClientStatus(str(row), model=model) for row, model in enumerate(models)])
    grams = [
        FINDINGS.read_contribution(h.contribution, m) for h, m in zip(heads, models, strict=True)
    ]
    plan = CohortPlan(cohort, pooled(cohort, grams))
    query = plan.transform({"features": queries})
    replies = []
    for row, (head, inputs) in enumerate(zip(heads, plan.inputs(query), strict=True)):
        assert inputs["whitened"].shape[1:] in head.shapes_of("whitened", queries.shape[1])
        replies.append(None if row in late else head.reply("whitened", inputs["whitened"]))
        assert row in late or FINDINGS.fault(replies[-1], inputs, models[row]) is None
    return cohort.votes(plan.answers(replies, query))


@given(
    st.lists(
        st.tuples(st.sets(st.sampled_from("abcd"), min_size=1), st.integers(1, 40)),
        min_size=1,
        max_size=5,
    )
)
def test_each_finding_is_ridge_regression_on_the_sites_that_label_it(sites):
    labels = [sorted(own, reverse=len(own) % 2) for own, _ in sites]
    data = [site(images, len(own), seed) for seed, (own, images) in enumerate(sites)]
    queries = site(5, 1, 99)[0]
    votes = votes_of([FindingsHead.fit(x, marks, 0) for x, marks in data], labels, queries)
    for name, scores in zip(votes.labels, totals(votes).T, strict=True):
        own = [
            (x, m[:, each.index(name)])
            for (x, m), each in zip(data, labels, strict=True)
            if name in each
        ]
        x = np.vstack([x for x, _ in own])
        y = np.concatenate([np.where(y < 0, y[y >= 0].mean(), y) for _, y in own])
        weights = np.linalg.solve(x.T @ x + STIFFNESS * penalty_of(x.T @ x) * np.eye(6), x.T @ y)
        np.testing.assert_allclose(scores, queries @ weights, atol=1e-4)


def test_a_late_sites_images_are_made_up_for_and_its_own_finding_is_not_answered():
    heads = [FindingsHead.fit(*site(2000, count, seed), 0) for seed, count in enumerate([2, 3])]
    queries = site(50, 1, 99)[0]
    whole, rest = (totals(votes_of(heads, ["ab", "abc"], queries, late)) for late in [(), (1,)])
    np.testing.assert_allclose(rest[:, :2], whole[:, :2], atol=0.08)
    assert not rest[:, 2].any()


def test_noisy_and_exact_sites_answer_together():
    data = [site(1500, 3, seed, width=800, offset=2) for seed in range(2)]
    for features, marks in data:
        features += 0.3 * np.pad(marks.clip(0), [(0, 0), (0, 797)])
    (x, marks), entropy = data[0], np.random.default_rng(0).bytes
    noisy = noisy_release(unit_length(data[1][0]), data[1][1], 8, 1e-5, entropy=entropy)
    exact = FindingsHead.fit(unit_length(x[200:]), marks[200:, :2], 0)
    result = AUTO(votes_of([exact, noisy], ["ab", "abc"], unit_length(x[:200])))
    for scores, own in zip(result.probabilities.T, marks[:200].T, strict=True):
        assert (scores[own == 1, None] > scores[own == 0]).mean() > 0.95


@given(st.sampled_from([0, 4]), st.integers(1, 30), st.sampled_from([1, 0, -1]), st.integers(0, 99))
def test_a_patient_with_any_findings_moves_no_step_past_its_sensitivity(offset, size, mark, seed):
    def images(features, weights):
        return Images(features, np.zeros(len(features), int), weights, np.ones(1, bool))

    (features, marks), (own, _) = site(600, 6, 0, offset=offset), site(size, 6, seed, offset=-2)
    others = images(features, np.ones(600)), marks
    every = (
        images(np.vstack([features, own]), np.r_[np.ones(600), np.full(size, 1 / size)]),
        np.vstack([marks, np.full((size, 6), mark, np.int8)]),
    )
    same = released(*others, without := Noted(1))
    head = released(*every, both := Noted(1, [result for _, result, _, _ in without.steps]))
    assert both.left == 0
    for (before, *_), (after, _, _, sensitivity) in zip(without.steps, both.steps, strict=True):
        assert np.linalg.norm(after - before) <= sensitivity * (1 + 1e-6)
    # The same results of the steps give the same head, so nothing else of the patient is in it.
    for part in ("counts", "gram", "sums", "noise", "images"):
        np.testing.assert_array_equal(getattr(head, part), getattr(same, part))


@given(
    st.integers(1, 400),
    st.integers(1, 6),
    st.sampled_from([0.01, 1, 50]),
    st.sampled_from([0, 2, 1000]),
)
def test_an_aggregator_takes_every_honest_release(images, findings, epsilon, offset):
    entropy = np.random.default_rng(images).bytes
    head = noisy_release(*site(images, findings, 0, offset=offset), epsilon, 1e-5, 1, entropy)
    model = described(head, "abcdef"[:findings], 6)
    assert model.images >= max(model.counts) >= 1
    assert FINDINGS.read_contribution(head.contribution, model).width == 6
