"""The evidence rule with a bound on each thing that a lying client controls.

The constants were chosen on CIFAR-10 clients' held-out images.
"""

import numpy as np

from coinfer.core.arrays import Floats, Integers
from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.pooling import discounted_counts, gives_partial_scores
from coinfer.strategies.rule import Rule, Scored

_COUNT_CAP = 0.5
"""Of the median client's largest count."""
_REACH = 1.0
"""How far from the median, in nats, a client's evidence still pulls."""
_OUTLIER = 5.0
"""A client this many times as far from the medians as the median client has half its weight."""
_LIARS = 2
_UNCONFIRMED = -3.0
"""The best score of a class that only so few hold. It wins if nothing else is recognised."""
_SMALL_TABLE = 4096


class Robust(Rule):
    """A class's score is its median evidence, plus the mean of the clipped offsets from that.

    A client that is far from the medians on an image is hardly heard on that image. One that
    gives partial scores is not heard at all.
    """

    name = "robust"
    summary = "Like evidence, with a bound on what a lying client can do."

    def why_unusable(self, cohort: Cohort) -> str:
        if not gives_partial_scores(cohort).all():
            return ""
        return (
            f"the rule 'robust' cannot bound clients of the recipe {cohort.models[0].strategy}, as "
            "one's contribution changes what all the others answer; use the rule auto, or clients "
            "of the recipe backbone"
        )

    def score(self, votes: Votes) -> Scored:
        heard = ~gives_partial_scores(votes.cohort)
        if heard.all():
            return self._bounded(votes)
        probabilities, weigh, _ = self._bounded(votes.of_clients(np.flatnonzero(heard)))

        def weights() -> Floats:
            shares = np.zeros((votes.images, len(heard)))
            shares[:, heard] = weigh()
            return shares

        return Scored(probabilities, weights)

    def _bounded(self, votes: Votes) -> Scored:
        cohort, bounds = votes.cohort, votes.cohort.derived(_Bounds)
        medians = bounds.medians(votes.evidence)
        offsets = votes.evidence - medians.take(cohort.columns, 1)
        distances = np.sqrt(cohort.by_client(bounds.weights * offsets**2) / bounds.totals)
        # Where most clients agree exactly, another opinion is not yet a lie.
        usual = np.maximum(np.median(distances, axis=1, keepdims=True), 0.1)
        damping = 1 + (distances / (_OUTLIER * usual)) ** 4
        shares = bounds.weights / damping.take(cohort.owners, 1)
        shares /= np.maximum(cohort.by_class(shares), 1e-30).take(cohort.columns, 1)
        scores = medians + cohort.by_class(shares * offsets.clip(-_REACH, _REACH))
        return Scored.softmax(cohort, np.minimum(scores, bounds.ceilings), shares)


class _Bounds:
    def __init__(self, cohort: Cohort) -> None:
        # No client counts for more than the median one, overall or in a class.
        counts = discounted_counts(cohort)
        totals = cohort.by_client(counts)
        counts = counts * np.minimum(1, np.median(totals) / totals)[cohort.owners]
        largest = np.zeros(len(cohort))
        np.maximum.at(largest, cohort.owners, counts)
        self.weights = np.minimum(counts, _COUNT_CAP * np.median(largest)).astype(np.float32)
        """[entries]"""
        self.totals = cohort.by_client(self.weights)

        held = np.flatnonzero(counts)
        held = held[cohort.columns[held].argsort(kind="stable")]
        holders = np.bincount(cohort.columns[held], minlength=len(cohort.labels))
        # In a small network few hold any class.
        unconfirmed = holders <= min(_LIARS, (len(cohort) - 1) // 4)
        self.ceilings = np.select([holders == 0, unconfirmed], [-np.inf, _UNCONFIRMED], np.inf)
        """[classes]"""

        # Classes with about as many holders share a table, which is padded with weightless entries.
        sizes = np.ceil(np.log2(np.maximum(holders, 1)))
        sizes *= len(holders) * holders.max() > _SMALL_TABLE
        self._tables: list[tuple[Integers, Integers, Floats]] = []
        starts = holders.cumsum() - holders
        for size in np.unique(sizes[holders > 0]):
            classes = np.flatnonzero((sizes == size) & (holders > 0))
            places = np.arange(holders[classes].max())
            real = places < holders[classes, None]
            entries = held[starts[classes, None] + places * real]
            self._tables.append((classes, entries, self.weights[entries] * real))

    def medians(self, values: Floats) -> Floats:
        """Each class's weighted median: [images, entries] to [images, classes]."""
        medians = np.zeros((len(values), len(self.ceilings)), np.float32)
        images = np.arange(len(values))[:, None]
        for classes, entries, weights in self._tables:
            rows = np.arange(len(classes))
            order = values.take(entries, 1).argsort()
            below = weights[rows[:, None], order].cumsum(2)
            middle = (below >= below[..., -1:] / 2).argmax(2)
            medians[:, classes] = values[images, entries[rows, order[images, rows, middle]]]
        return medians
