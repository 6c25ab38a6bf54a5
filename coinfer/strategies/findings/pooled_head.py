"""A pooled head with a column for each finding."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.core.finding_results import FindingsResult
from coinfer.core.kinds import MULTI_LABEL
from coinfer.core.spec import ModelSpec
from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.findings.head import answer_of
from coinfer.strategies.findings.pool import unlabelled
from coinfer.strategies.findings.strategy import Findings, SumOfFindings, totals
from coinfer.strategies.ridge.gram import GramMatrix
from coinfer.strategies.ridge.pooled_head import PooledHead, pooled_gram
from coinfer.strategies.ridge.site_weights import site_weights
from coinfer.strategies.ridge.subspace import Subspace


class PooledFindings(PooledHead):
    strategy, rule = Findings.name, SumOfFindings.name

    kind: Literal["multi-label"] = MULTI_LABEL

    @staticmethod
    def _scores(votes: Votes) -> Floats:
        return totals(votes)

    @staticmethod
    def subspace_of(
        cohort: Cohort,
        grams: Sequence[GramMatrix],
        sums: Sequence[Floats],
        models: Sequence[ModelSpec],
    ) -> Subspace:
        """The findings' sums do not give the mean, so the first direction stands in for it."""
        weights = site_weights(unlabelled(cohort, range(len(cohort))))
        gram, images = pooled_gram(grams, weights), [model.images for model in models]
        return Subspace.of(gram, np.zeros(len(gram)), float(weights @ images))

    def result(self, features: Floats) -> FindingsResult:
        probabilities = answer_of(features @ self.weights.array).probabilities
        familiarity = self.subspace.familiarity(features)
        return FindingsResult(self.rule, self.labels, probabilities, familiarity)
