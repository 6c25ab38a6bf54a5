import json
from dataclasses import replace

import numpy as np
import pytest

from coinfer.core.results import Vote
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.evaluation.survey import Survey
from coinfer.strategies import AUTO, Cohort
from coinfer.strategies.ridge.algebra import SCALE, answer_of
from coinfer_gateway.responses import dumps
from coinfer_gateway.routes.predict import _whole_answer


def test_noisy_ridge_sites_add_up_at_home_as_at_the_aggregator():
    """`fit` and `evaluate` take that sum for what the network would say."""
    random, clients, answers = np.random.default_rng(0), [], []
    for name, noise in [("exact", 0), ("noisy", 30)]:
        model = ModelSpec(("a", "b"), (90, 60), score="partial", scale=SCALE)
        model = replace(model, strategy="ridge", noise=noise, width=48)
        scores = random.normal(1, 0.1 + noise, (5, 2)).astype("f4")
        clients.append(ClientStatus(name, model=model))
        answers.append(replace(answer_of(scores, np.ones(2, bool)), scores=scores))
    cohort = Cohort(clients)
    votes = [Vote(*pair, np.ones(5)) for pair in zip(clients, answers, strict=True)]
    sent = json.loads(dumps([_whole_answer(vote, cohort.label_space, None) for vote in votes]))
    assert sent[1]["noise"] == 30

    survey = Survey(truths=["a"] * 5)
    survey.add({"asked": 2, "answered": 2, "rules": {}, "cohort_id": "", "answers": sent}, 5)
    expected = AUTO(cohort.votes(answers)).probabilities
    assert AUTO(survey.examples().votes).probabilities == pytest.approx(expected)
