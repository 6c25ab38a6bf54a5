"""The mean of the clients' evidence for each class, weighted by their training images."""

import numpy as np

from coinfer.core.arrays import Floats, Mask
from coinfer.strategies.cohort import Cohort, Votes

# A client without evidence says less about what is familiar.
_DISCOUNT = 0.1


class Pool:
    def __init__(self, cohort: Cohort, counts: Floats) -> None:
        self.shares = cohort.shares(counts)
        """[entries]"""
        self.unheld = np.where(cohort.by_class(counts) > 0, 0, -np.inf)
        """[classes]; added to scores, it rules out a class that nobody holds."""

    def __call__(self, votes: Votes) -> Floats:
        """[images, classes]"""
        return votes.cohort.by_class(self.shares * votes.evidence) + self.unheld


def discounted_counts(cohort: Cohort) -> Floats:
    """[entries]; for pooling given and imputed evidence at the level at which it comes."""
    return cohort.counts * np.where(cohort.gives_evidence, 1, _DISCOUNT)[cohort.owners]


def _everyone(cohort: Cohort) -> Pool:
    return Pool(cohort, discounted_counts(cohort))


def pooled_evidence(votes: Votes) -> Floats:
    """[images, classes], among all clients."""
    return votes.cohort.derived(_everyone)(votes)


def familiarity(votes: Votes) -> Floats:
    """[images], in [0, 1]: the best class's pooled evidence. Low means nobody here knows this."""
    familiar: Floats = np.exp(np.minimum(pooled_evidence(votes).max(1), 0))
    return familiar


def gives_partial_scores(cohort: Cohort) -> Mask:
    """[clients]; whose answers are parts of one model, and depend on who else is in."""
    return cohort.derived(_partial)


def _partial(cohort: Cohort) -> Mask:
    return np.array([model.score == "partial" for model in cohort.models], bool)
