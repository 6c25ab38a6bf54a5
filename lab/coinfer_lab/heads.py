"""Networks of heads on one encoder's features, and the baselines on the same features."""

from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from coinfer.core.arrays import Floats, Integers
from coinfer.core.spec import ClientStatus, EncoderSpec, ModelSpec
from coinfer.datasets.source import Dataset
from coinfer.learning.recipes.backbone import scale_of
from coinfer.strategies import HEADS, Cohort, Votes
from coinfer.strategies.head import Head
from coinfer.strategies.planning import CohortPlan, pooled
from coinfer.strategies.ridge.algebra import SCALE
from coinfer.strategies.ridge.head import RidgeHead

_CONTRIBUTIONS: WeakKeyDictionary[Head, object] = WeakKeyDictionary()
"""Checking one takes longer than all else that a network of heads needs."""
_STRENGTHS = (1e1, 1e2, 1e3, 1e4)
"""Of logistic regression's C. Features of length 1 want far more than the usual 1."""


def features_of(images: Dataset) -> Floats:
    assert images.features is not None
    return images.features


def fit_heads(kind: type[Head], sites: Sequence[Dataset]) -> list[Head]:
    return [kind.fit(features_of(site), site.targets, len(site.labels)) for site in sites]


@lru_cache(maxsize=3)
def _network(
    heads: tuple[Head, ...], labels: tuple[tuple[str, ...], ...], width: int
) -> tuple[Cohort, CohortPlan]:
    encoder, clients, contributions = EncoderSpec("shared", "", 0, width), [], []
    for number, head in enumerate(heads):
        strategy = HEADS[head.kind]
        model = ModelSpec(
            labels[number],
            tuple(head.counts.astype(int).tolist()),
            score="evidence",
            scale=SCALE if isinstance(head, RidgeHead) else scale_of(""),
            encoder=encoder.digest,
            strategy=strategy.name,
            width=width,
        )
        clients.append(ClientStatus(str(number), model=(model := head.describe(model))))
        if head not in _CONTRIBUTIONS:
            _CONTRIBUTIONS[head] = strategy.read_contribution(head.contribution, model)
        contributions.append(_CONTRIBUTIONS[head])
    cohort = Cohort(clients)
    return cohort, CohortPlan(cohort, pooled(cohort, contributions), encoder)


def head_votes(
    heads: Sequence[Head], queries: Dataset, labels: Sequence[tuple[str, ...]] = ()
) -> Votes:
    """What an aggregator holds after asking clients with these heads, and any own `labels`."""
    labels = tuple(labels) or (tuple(queries.labels),) * len(heads)
    cohort, plan = _network(tuple(heads), labels, features_of(queries).shape[1])
    query = plan.transform({"features": features_of(queries)})
    replies = [
        head.reply(name, vectors) or head.answer(vectors).tensors
        for head, inputs in zip(heads, plan.inputs(query), strict=True)
        for name, vectors in inputs.items()
    ]
    return cohort.votes(plan.answers(replies, query))


def validation_split(images: Dataset) -> tuple[Dataset, Dataset]:
    """Four fifths of training images to fit on, and the rest to choose settings by."""
    order = np.random.default_rng(0).permutation(len(images))
    return images.take(order[len(order) // 5 :]), images.take(order[: len(order) // 5])


def pooled_logistic(train: Dataset, test: Dataset, balanced: bool = False) -> Integers:
    """Its guesses, [test images]. The penalty is chosen on training images."""
    from sklearn.linear_model import LogisticRegression

    def guesses(strength: float, known: Dataset, asked: Dataset) -> Integers:
        mean = features_of(known).mean(0)
        model = LogisticRegression(
            C=strength, max_iter=1000, class_weight="balanced" if balanced else None
        )
        model.fit(features_of(known) - mean, known.targets)
        return np.asarray(model.predict(features_of(asked) - mean))

    fit, judge = validation_split(train)
    weights = 1 / np.bincount(judge.targets)[judge.targets] if balanced else None
    strengths = (0.1, 1.0, *_STRENGTHS) if balanced else _STRENGTHS
    best = max(
        strengths,
        key=lambda c: np.average(guesses(c, fit, judge) == judge.targets, weights=weights),
    )
    return guesses(best, train, test)
