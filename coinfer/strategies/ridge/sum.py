"""Adding the sites' parts of one ridge regression, class by class."""

from dataclasses import replace

import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.pooling import Pool, familiarity, gives_partial_scores
from coinfer.strategies.ridge.algebra import SCALE, SHARPNESS, answer_of
from coinfer.strategies.ridge.site_weights import weighed_counts
from coinfer.strategies.rule import Rule, Scored
from coinfer.strategies.voting.blend import Blend


class Sum(Rule):
    """softmax(10 · sum). A class of which a site is late is scaled up by the images missing.

    Beside clients of other kinds, the sum enters `blend` as the answer of one client.
    """

    name = "sum"
    summary = "The parts of the ridge clients add up to one model of all their images."

    def why_unusable(self, cohort: Cohort) -> str:
        if self.suits(cohort):
            return ""
        return "the rule 'sum' needs a client of the recipe ridge; use the rule auto"

    def suits(self, cohort: Cohort) -> bool:
        return bool(gives_partial_scores(cohort).any())

    def score(self, votes: Votes) -> Scored:
        cohort, pool = votes.cohort, votes.cohort.derived(_pool)
        sums = totals(votes) + pool.unheld
        if gives_partial_scores(cohort).all():
            scored = Scored.softmax(cohort, SHARPNESS * sums, pool.shares)
            return Scored(scored.probabilities, scored.weights, misfit_of(sums))
        others = np.flatnonzero(~gives_partial_scores(cohort)).tolist()
        answers = [answer_of(sums, pool.unheld == 0), *(votes.answers[row] for row in others)]
        probabilities, weigh, _ = Blend().score(cohort.derived(_merged).votes(answers))

        def weights() -> Floats:
            merged = weigh()
            shares = Scored.softmax(cohort, SHARPNESS * sums, pool.shares).weights() * merged[:, :1]
            shares[:, others] = merged[:, 1:]
            return shares

        return Scored(probabilities, weights)

    def familiarity(self, votes: Votes) -> Floats:
        known = next((a.familiarity for a in votes.answers if a.familiarity is not None), None)
        if known is None:
            return familiarity(votes)
        others = np.flatnonzero(~gives_partial_scores(votes.cohort))
        if not votes.cohort.derived(_others_add_classes):
            return known
        return np.maximum(known, familiarity(votes.of_clients(others)))


def totals(votes: Votes) -> Floats:
    """[images, classes]; the regression's scores, which are 0 for a class that no site holds."""
    return votes.cohort.by_class(votes.cohort.derived(_pool).shares * _estimates(votes))


def misfit_of(sums: Floats) -> Floats:
    """The distance from a 1 at the label and 0 elsewhere, which is what the regression aims at."""
    squares = np.square(np.where(np.isfinite(sums), sums, 0)).sum(1)
    distances: Floats = np.sqrt((squares - 2 * sums.max(1) + 1).clip(0), dtype=np.float32)
    return distances


def _pool(cohort: Cohort) -> Pool:
    return Pool(cohort, weighed_counts(cohort))


def _others_add_classes(cohort: Cohort) -> bool:
    return bool(cohort.by_class(cohort.counts)[cohort.derived(_pool).unheld < 0].any())


def _estimates(votes: Votes) -> Floats:
    """[images, entries]"""

    def of(answer: Answer) -> Floats:
        if answer.scores is not None:
            return answer.scores
        # A fitted rule's file keeps the evidence alone, which holds the same within its range.
        return answer.probabilities if answer.evidence is None else answer.evidence / SHARPNESS + 1

    return np.concatenate([of(answer) for answer in votes.answers], 1)


def _merged(cohort: Cohort) -> Cohort:
    """The sites as one client that has a label for every class, and then the others."""
    counts = cohort.by_class(cohort.counts * gives_partial_scores(cohort)[cohort.owners])
    model = ModelSpec(cohort.labels, tuple(counts.astype(int).tolist()), score="evidence")
    sites = ClientStatus(Sum.name, model=replace(model, scale=SCALE))
    others = (
        c for c, adds in zip(cohort.clients, gives_partial_scores(cohort), strict=True) if not adds
    )
    return Cohort([sites, *others])
