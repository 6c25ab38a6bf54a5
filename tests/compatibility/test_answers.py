"""Every rule answers as the releases did."""

import numpy as np
import pytest
import safetensors.numpy

from coinfer.core.answers import Answer
from coinfer.core.spec import ClientStatus, ModelSpec, undeclared_scale
from coinfer.strategies import RULES, Cohort, rule_table
from coinfer.strategies.voting import learned
from tests.cohorts import weights
from tests.compatibility import sites
from tests.compatibility.cohorts import FITTED_SEEDS, RECORD, SEEDS, clients_of

RECORDED = safetensors.numpy.load_file(RECORD)


@pytest.mark.parametrize("seed", SEEDS)
def test_probabilities_weights_and_familiarity_are_as_recorded(seed):
    clients = clients_of(seed)
    cohort = Cohort(
        [
            ClientStatus(name, model=ModelSpec(labels, counts, scale=undeclared_scale(recipe)))
            for name, labels, counts, recipe, _ in clients
        ]
    )
    votes = cohort.votes([client[-1] and Answer(*client[-1]) for client in clients])
    fitted = (
        [learned.from_bytes(RECORDED[f"{seed} rule"].tobytes())] if seed in FITTED_SEEDS else []
    )
    used = dict(pair.split("=") for pair in RECORDED[f"{seed} used"].tobytes().decode().split())
    rules = rule_table(*fitted)
    for name, expected in zip(used, RECORDED[f"{seed} results"], strict=True):
        # `auto` was recorded without the fitted rule.
        result = (rule_table() if name == "auto" else rules)[name](votes, explain=True)
        assert result.rule == used[name]
        found = np.column_stack([result.probabilities, weights(result).T, result.familiarity])
        if name == "learned":
            # Its recorded weights were a constant, which was wrong.
            shares = np.s_[result.probabilities.shape[1] : -1]
            np.testing.assert_allclose(found[:, shares].sum(1), 1, atol=1e-4)
            found, expected = np.delete(found, shares, 1), np.delete(expected, shares, 1)
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0, err_msg=name)


@pytest.mark.parametrize("seed", sites.SEEDS)
def test_ridge_sites_answer_as_recorded(seed):
    expected = safetensors.numpy.load_file(sites.RECORD)[str(seed)]
    np.testing.assert_allclose(sites.answers_of(seed, RULES), expected, atol=1e-4, rtol=0)
