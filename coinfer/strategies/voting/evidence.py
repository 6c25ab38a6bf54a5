"""Each client is heard on a class as far as it knows that class."""

from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.pooling import Pool
from coinfer.strategies.rule import Rule, Scored


class Evidence(Rule):
    """softmax over c of Σᵢ (nᵢc / n_c) · evidenceᵢ(c), among the clients that give evidence."""

    name = "evidence"
    summary = "A client is heard on each class as far as it knows that class."

    def why_unusable(self, cohort: Cohort) -> str:
        if cohort.gives_evidence.any():
            return ""
        return "the rule 'evidence' needs a client whose model gives evidence; use the rule auto"

    def suits(self, cohort: Cohort) -> bool:
        return cohort.derived(_on_one_scale)

    def score(self, votes: Votes) -> Scored:
        pool = votes.cohort.derived(_pool)
        return Scored.softmax(votes.cohort, pool(votes), pool.shares)


def _pool(cohort: Cohort) -> Pool:
    return Pool(cohort, cohort.counts * cohort.gives_evidence[cohort.owners])


def _on_one_scale(cohort: Cohort) -> bool:
    scales = {model.scale.name for model in cohort.models}
    return len(scales) == 1 and "" not in scales and bool(cohort.gives_evidence.all())
