from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from coinfer.core.answers import Answer, fault
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.datasets.source import Dataset
from coinfer.errors import InvalidInput, Unavailable
from coinfer.strategies import AUTO, RULES, Cohort
from coinfer.strategies.ridge import algebra as ridge
from coinfer.strategies.ridge import whitening
from coinfer.strategies.ridge.algebra import PENALTY
from coinfer.strategies.ridge.gram import GramMatrix
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.ridge.plan import RidgePlan
from coinfer.strategies.ridge.release import noisy_release
from coinfer_lab.heads import head_votes
from tests.cohorts import ridge_model, weights

WIDTH = 12


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def ask(sites, queries, others=(), late=(), revision=1):
    """`sites` are pairs of features and label names; `others` pairs of a model and its answer."""
    models, given, sums = [], [], []
    for features, names in sites:
        labels, targets = np.unique(names, return_inverse=True)
        features = np.array(features, float)
        model = ridge_model(np.bincount(targets).tolist(), labels.tolist(), width=len(features[0]))
        models.append(replace(model, revision=revision))
        given.append(GramMatrix.checked(features.T @ features, models[-1]))
        sums.append(features.T @ np.eye(len(labels))[targets])
    models += [model for model, _ in others]
    cohort = Cohort([ClientStatus(str(row), model=model) for row, model in enumerate(models)])
    pooled = RidgePlan(cohort, whitening.Whitening(cohort, given + [None] * len(others)))
    query = pooled.transform({"features": np.array(queries, np.float32)})
    answers = [
        None if row in late else pooled.answer(row, {"scores": query["whitened"] @ own}, query)
        for row, own in enumerate(sums)
    ]
    return cohort.votes(answers + [answer for _, answer in others])


def clusters(names, seed=0):
    random = np.random.default_rng(seed)
    centres = np.eye(WIDTH)[[ord(name) - ord("a") for name in names]]
    return unit(centres + 0.03 * random.normal(size=centres.shape)), list(names)


def test_the_worked_example(monkeypatch):
    monkeypatch.setattr(whitening, "penalty_of", lambda gram: 1.0)
    result = AUTO(ask([([[1, 0]], ["a"]), ([[0, 1], [1, 0]], ["b", "b"])], [[0.6, 0.8]]))
    assert result.rule == "sum"
    assert np.log(result.probabilities[0, 1] / result.probabilities[0, 0]) == pytest.approx(4, 1e-5)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.sampled_from("abcde")), min_size=1, max_size=60),
    st.integers(0, 1),
)
def test_any_partition_gives_ridge_regression_on_the_pooled_images(images, revision):
    owners, names = map(np.array, zip(*images, strict=True))
    random = np.random.default_rng(len(images))
    features, queries = (unit(random.normal(1, 1, (n, WIDTH))) for n in (len(images), 7))
    sites = [(features[owners == o], names[owners == o]) for o in set(owners)]
    votes = ask(sites, queries, revision=revision)
    cosine = np.sqrt(np.mean((features @ features.T) ** 2))
    penalty = max((1 - cosine) / 2, 0.02) if revision else PENALTY
    result = AUTO(votes, explain=True)
    one_hot = (names[:, None] == np.array(result.labels)).astype(float)
    pooled = Ridge(penalty, fit_intercept=False).fit(features.astype(float), one_hot)
    odds = np.exp(10 * pooled.predict(queries).reshape(7, -1))
    np.testing.assert_allclose(result.probabilities, odds / odds.sum(1, keepdims=True), atol=2e-4)
    np.testing.assert_allclose(weights(result).sum(0), 1, atol=1e-5)
    for answer, model in zip(votes.answers, votes.cohort.models, strict=True):
        assert fault(answer, 7, len(model.labels)) is None


def test_a_class_of_a_late_site_is_scaled_up_by_the_images_missing():
    sites = [clusters("a" * 90), clusters("a" * 10 + "b" * 10, 1)]
    result = AUTO(ask(sites, clusters("ab", 2)[0], late=[0]))
    assert result.probabilities.diagonal().min() > 0.99


@pytest.mark.parametrize("rule", ["average", "confidence", "softmax", "entropy", "evidence"])
def test_the_other_rules_work_on_partial_scores(rule):
    sites = [clusters(pair * 20, seed) for seed, pair in enumerate(["ab", "bc", "ca"])]
    result = RULES[rule](ask(sites, clusters("abc", 9)[0]))
    assert [result.labels[column] for column in result.probabilities.argmax(1)] == list("abc")


def test_an_image_unlike_the_training_images_is_unfamiliar():
    known, strange = AUTO(ask([clusters("ab" * 50)], clusters("ak", 1)[0])).familiarity
    assert known > 0.5 > 0.1 > strange > 0


def mixed():
    """The other client knows `b` and `c`, and takes the second image, a `b`, for a `c`."""
    evidence = np.array([[-5, -5], [-2, -0.5], [-5, -0.2]], np.float32)
    odds = np.exp(evidence)
    answer = Answer(odds / odds.sum(1, keepdims=True), odds.max(1), evidence)
    other = ModelSpec(("b", "c"), (100, 100), score="evidence")
    return ask([clusters("ab" * 50)], clusters("abc", 1)[0], [(other, answer)])


def test_beside_another_kind_the_sum_decides_its_classes_and_the_other_adds_its_own():
    result = AUTO(mixed(), explain=True)
    assert result.probabilities.argmax(1).tolist() == [0, 1, 2]
    assert weights(result).argmax(0).tolist() == [0, 0, 1]
    assert result.familiarity.min() > 0.5


def test_robust_hears_only_the_clients_that_it_can_bound():
    result = RULES["robust"](mixed(), explain=True)
    assert not weights(result)[0].any()
    assert not result.probabilities[:, 0].any()
    with pytest.raises(Unavailable, match="cannot bound clients of the recipe ridge"):
        RULES["robust"](ask([clusters("ab")], clusters("a")[0]))


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([[1, 0], [0, np.nan]], "not finite"),
        ([[1, 0.5], [0, 1]], "not symmetric"),
        ([[2, 0], [0, 1.1]], "larger than its 3 declared images"),
        ([[100, 0], [0, -98]], "negative eigenvalue"),
        ([[0, 50], [50, 0]], "negative eigenvalue"),
    ],
)
def test_an_impossible_gram_matrix_is_refused(matrix, cause):
    with pytest.raises(InvalidInput, match=cause):
        GramMatrix.checked(np.array(matrix, np.float32), ridge_model([3]))


def test_noise_is_allowed_for_only_if_it_is_declared():
    features, _ = clusters("ab" * 5)
    noise = np.triu(np.random.default_rng(0).normal(0, 2, (WIDTH, WIDTH)))
    noisy = features.T @ features + noise + np.triu(noise, 1).T
    GramMatrix.checked(noisy, ridge_model([10], noise=2))
    assert np.linalg.eigvalsh(ridge.invert(noisy, ridge.noise_edge(2, WIDTH))).min() > 0
    with pytest.raises(InvalidInput):
        GramMatrix.checked(noisy, ridge_model([10]))


def test_a_site_with_one_scene_many_times_leaves_the_others_images_familiar():
    random = np.random.default_rng(0)
    sites = [(unit(random.normal(1, 1, (40, WIDTH))), ["a", "b"] * 20) for _ in range(3)]
    frames = unit(sites[0][0][0] + random.normal(0, 1e-3, (5000, WIDTH)))
    flooded = np.vstack([sites[0][0], frames]), [*sites[0][1], *["a"] * 5000]
    queries = unit(random.normal(1, 1, (50, WIDTH)))
    before, after = (
        AUTO(ask([first, *sites[1:]], queries)).familiarity for first in (sites[0], flooded)
    )
    assert np.median(after) == pytest.approx(np.median(before), abs=0.1)


def test_sites_with_noise_fold_their_features_and_add_up_with_exact_ones():
    random, width = np.random.default_rng(0), 900
    centres = random.normal(0, 0.3, (4, width))

    def drawn(targets):
        targets = np.array(targets)
        return unit(centres[targets] + random.normal(size=(len(targets), width))), targets

    def noisy(targets, epsilon):
        held = np.bincount(targets, minlength=4) > 0
        return noisy_release(*drawn(targets), held, epsilon, 1e-5, 1, random.bytes)

    features, targets = drawn([0, 1, 2, 3] * 50)
    queries = Dataset(features, targets, tuple("abcd"), np.arange(200), features)
    exact, large = RidgeHead.fit(*drawn([0, 1] * 200), 4), noisy([2, 3] * 200, 20)
    assert (large.gram.shape, large.answer(features).probabilities.shape) == ((768, 768), (200, 4))
    assert (
        np.mean(AUTO(head_votes([exact, large], queries)).probabilities.argmax(1) == targets) > 0.97
    )
    alone, beside = (
        AUTO(head_votes(heads, queries)).probabilities[targets < 2]
        for heads in ([exact], [exact, noisy([0, 1] * 5, 0.5)])
    )
    np.testing.assert_allclose(beside, alone, atol=0.02)
