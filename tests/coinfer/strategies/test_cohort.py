import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from coinfer.core.answers import Answer
from coinfer.strategies import RULES, Cohort, cohort
from coinfer.strategies.voting import blend, robust
from tests.cohorts import STATELESS, client, weights


def network(clients, each, classes, images, seed=0):
    random = np.random.default_rng(seed)
    statuses, answers = [], []
    for row in range(clients):
        labels = map(str, random.choice(classes, each, replace=False))
        statuses.append(client(str(row), labels, random.integers(1, 500, each).tolist()))
        evidence = -8 * random.random((images, each), np.float32)
        odds = np.exp(evidence)
        given = evidence if row % 3 < 2 else None
        answers.append(Answer(odds / odds.sum(1, keepdims=True), odds.max(1), given))
    return statuses, answers


@pytest.mark.parametrize("rule", STATELESS)
@pytest.mark.parametrize("shape", [(20, 3, 6), (6, 4, 30), (20, 2, 20)])
def test_the_ways_for_large_cohorts_give_what_those_for_small_ones_do(rule, shape, monkeypatch):
    statuses, answers = network(*shape, images=5)
    answers[1] = None
    small = RULES[rule](Cohort(statuses).votes(answers), explain=True)
    monkeypatch.setattr(cohort, "_SMALL_MATRIX", 0)
    monkeypatch.setattr(cohort, "_CHUNK_VALUES", 130)
    monkeypatch.setattr(robust, "_SMALL_TABLE", 0)
    monkeypatch.setattr(blend, "_BLOCK_VALUES", 20)
    for iteration_cost in (0, 10**9):
        monkeypatch.setattr(blend, "_ITERATION_COST", iteration_cost)
        large = RULES[rule](Cohort(statuses).votes(answers), explain=True)
        for field in ("probabilities", "familiarity"):
            np.testing.assert_allclose(getattr(large, field), getattr(small, field), atol=1e-5)
        np.testing.assert_allclose(weights(large), weights(small), atol=1e-5)


@pytest.mark.parametrize("rule", ["average", "blend", "robust"])
def test_twenty_thousand_classes_need_little_memory_beyond_the_result(rule):
    statuses, answers = network(12, 1660, 200_000, images=64)
    votes = Cohort(statuses).votes(answers)
    tracemalloc.start()
    result = RULES[rule](votes, explain=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - result.probabilities.nbytes < 25e6


def test_a_long_chain_of_clients_is_one_group():
    order = np.random.default_rng(0).permutation(300)
    chain = Cohort([client(str(n), [str(n), str(n + 1)], [100, 100]) for n in order])
    clients, classes = blend._groups(chain, chain.counts)
    assert {*clients, *classes} == {0}


def test_running_the_rules_loads_neither_scipy_nor_scikit_learn():
    code = "import sys, coinfer.tasks.rule_store; print({'scipy', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
