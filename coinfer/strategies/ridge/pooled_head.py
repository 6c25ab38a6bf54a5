"""The one linear head that some ridge sites' parts add up to. It answers with no network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from coinfer.core.arrays import Floats
from coinfer.core.kinds import SINGLE_LABEL, KindName
from coinfer.core.matrices import Matrix
from coinfer.core.results import Result
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.planning import CohortPlan
from coinfer.strategies.ridge.algebra import answer_of
from coinfer.strategies.ridge.folding import folded
from coinfer.strategies.ridge.gram import GramMatrix, weighed_sum
from coinfer.strategies.ridge.site_weights import site_weights
from coinfer.strategies.ridge.strategy import Ridge
from coinfer.strategies.ridge.subspace import Subspace
from coinfer.strategies.ridge.sum import Sum, misfit_of, totals

_ROWS_AT_ONCE = 256


class PooledHead(BaseModel, ABC):
    model_config = ConfigDict(frozen=True)

    strategy: ClassVar[str]
    rule: ClassVar[str]

    kind: KindName
    labels: tuple[str, ...]
    held: tuple[bool, ...]
    """Whether some site has training images of each."""
    weights: Matrix
    """[width, labels]"""
    subspace: Subspace

    @classmethod
    def of(
        cls, cohort: Cohort, plan: CohortPlan, sums: Sequence[Floats], subspace: Subspace
    ) -> Self:
        """`sums` has each site's class sums. As all is linear, unit vectors give the head."""
        width, rows = cohort.models[0].width, []
        for start in range(0, width, _ROWS_AT_ONCE):
            units = np.eye(min(_ROWS_AT_ONCE, width - start), width, start)
            query = plan.transform({"features": units})
            pairs = zip(plan.inputs(query), sums, strict=True)
            replies = [{"scores": inputs["whitened"] @ own} for inputs, own in pairs]
            rows.append(cls._scores(cohort.votes(plan.answers(replies, query))))
        fields = {"labels": cohort.labels, "held": cohort.held.tolist(), "subspace": subspace}
        return cls.model_validate(fields | {"weights": Matrix.of(np.vstack(rows))})

    @cached_property
    def cohort(self) -> Cohort:
        """Its classes, as a calibration is laid out on them."""
        model = ModelSpec(self.labels, tuple(map(int, self.held)))
        return Cohort([ClientStatus(self.rule, model=model)])

    @staticmethod
    @abstractmethod
    def _scores(votes: Votes) -> Floats:
        """[images, labels]; what its rule adds up."""

    @staticmethod
    @abstractmethod
    def subspace_of(
        cohort: Cohort,
        grams: Sequence[GramMatrix],
        sums: Sequence[Floats],
        models: Sequence[ModelSpec],
    ) -> Subspace:
        """Of all the sites' images. `models` are as the sites declare them."""

    @abstractmethod
    def result(self, features: Floats) -> Result:
        """What its rule gives before any calibration, with the subspace's familiarity."""


class PooledClasses(PooledHead):
    strategy, rule = Ridge.name, Sum.name

    kind: Literal["single-label"] = SINGLE_LABEL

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
        weights = cohort.derived(site_weights)
        gram, images = pooled_gram(grams, weights), [sum(model.counts) for model in models]
        parts = [folded(own.sum(1, np.float64)[None], len(gram)) for own in sums]
        return Subspace.of(gram, weights @ np.vstack(parts), float(weights @ images))

    def result(self, features: Floats) -> Result:
        held = np.array(self.held)
        scores = np.where(held, features @ self.weights.array, -np.inf)
        probabilities = answer_of(scores, held).probabilities
        familiarity = self.subspace.familiarity(features)
        return Result(self.rule, self.labels, probabilities, familiarity, misfit=misfit_of(scores))


def pooled_gram(grams: Sequence[GramMatrix], weights: Floats) -> Floats:
    """In the narrowest form that any site has given."""
    width = min(gram.width for gram in grams)
    pooled = np.zeros((width, width))
    for each in {gram.width for gram in grams}:
        rows = [row for row, gram in enumerate(grams) if gram.width == each]
        pooled += folded(
            folded(weighed_sum([grams[r] for r in rows], weights[rows]), width).T, width
        )
    return pooled
