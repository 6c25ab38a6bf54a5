"""The strategy of a multi-label task, and its one rule."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.core.answers import within
from coinfer.core.arrays import Floats, Tensors
from coinfer.core.findings import MOST_FINDINGS
from coinfer.core.kinds import MULTI_LABEL
from coinfer.core.spec import EncoderSpec, ModelSpec
from coinfer.errors import InvalidInput
from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.findings.head import FindingsHead, answer_of
from coinfer.strategies.findings.plan import FindingsPlan, shares_of
from coinfer.strategies.findings.pool import Regression, as_one_class, regressions
from coinfer.strategies.ridge.folding import gram_width
from coinfer.strategies.ridge.gram import GramMatrix
from coinfer.strategies.ridge.strategy import LARGEST_SCORE, Ridge
from coinfer.strategies.rule import Rule, Scored
from coinfer.strategies.strategy import Plan, Strategy

_RIDGE = Ridge()


def totals(votes: Votes) -> Floats:
    """[images, findings]; the regressions' scores."""
    estimates = np.concatenate([np.asarray(answer.scores) for answer in votes.answers], 1)
    return votes.cohort.by_class(votes.cohort.derived(shares_of) * estimates)


class SumOfFindings(Rule):
    name = "findings"
    summary = "For each finding, the parts of the sites that label it add up to one model."
    kinds = (MULTI_LABEL,)

    def why_unusable(self, cohort: Cohort) -> str:
        return "" if self.suits(cohort) else "the rule 'findings' needs a multi-label task"

    def suits(self, cohort: Cohort) -> bool:
        return bool(cohort.models) and cohort.models[0].strategy == Findings.name

    def score(self, votes: Votes) -> Scored:
        cohort = votes.cohort
        weights = cohort.by_client(cohort.derived(shares_of))
        return Scored(
            answer_of(totals(votes)).probabilities,
            lambda: np.tile(weights / weights.sum(), (votes.images, 1)),
        )

    def familiarity(self, votes: Votes) -> Floats:
        known = votes.answers[0].familiarity
        return np.ones(votes.images) if known is None else known


class Findings(Strategy):
    name = "findings"
    kind = MULTI_LABEL
    head = FindingsHead
    rules = (SumOfFindings(),)
    needs_encoder = True

    def check(self, model: ModelSpec, encoder: EncoderSpec | None) -> None:
        _RIDGE.check(model, encoder)
        if len(model.labels) > MOST_FINDINGS:
            raise InvalidInput(f"a site may label at most {MOST_FINDINGS} findings")
        if model.images < max(1, *model.counts):
            raise InvalidInput("a model must declare its images, and no finding more often")

    def contribution_bytes(self, model: ModelSpec) -> int:
        return _RIDGE.contribution_bytes(model)

    def read_contribution(self, content: bytes | bytearray, model: ModelSpec) -> GramMatrix:
        return _RIDGE.read_contribution(content, as_one_class(model))

    def pool(self, cohort: Cohort, contributions: Sequence[Any]) -> list[Regression]:
        return regressions(cohort, contributions)

    def plan(self, cohort: Cohort, pooled: Any, encoder: EncoderSpec | None) -> Plan:
        return FindingsPlan(cohort, pooled)

    def blank(self, model: ModelSpec, encoder: EncoderSpec | None) -> Tensors:
        return {"whitened": np.zeros((1, 1, gram_width(model)), np.float32)}

    def reply_bytes(self, model: ModelSpec) -> int:
        return 4 * (len(model.labels) + 2) * len(model.labels) + 4

    def fault(self, reply: Tensors, inputs: Tensors, model: ModelSpec) -> str | None:
        shape = *inputs["whitened"].shape[:2], len(model.labels)
        if reply.keys() != {"scores"} or reply["scores"].shape != shape:
            return "shape"
        return None if within(reply["scores"], -LARGEST_SCORE, LARGEST_SCORE) else "evidence"
