"""A whitening for each set of sites that label the same finding."""

from collections.abc import Sequence
from dataclasses import replace

from coinfer.core.spec import ModelSpec
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.findings.head import STIFFNESS
from coinfer.strategies.ridge.gram import GramMatrix
from coinfer.strategies.ridge.site_weights import site_weights
from coinfer.strategies.ridge.whitening import Whitening


def as_one_class(model: ModelSpec) -> ModelSpec:
    """A model as `ridge` sees its Gram matrix, which knows nothing of labels."""
    return replace(model, labels=("images",), counts=(model.images,))


def unlabelled(cohort: Cohort, rows: Sequence[int]) -> Cohort:
    """Some of a cohort's sites, each `as_one_class`."""
    return Cohort([replace(cohort.clients[r], model=as_one_class(cohort.models[r])) for r in rows])


class Regression:
    """Of the sites in some rows of a cohort."""

    def __init__(self, cohort: Cohort, rows: Sequence[int], grams: Sequence[GramMatrix]) -> None:
        sites = unlabelled(cohort, rows)
        self.whitening = Whitening(sites, [grams[row] for row in rows], STIFFNESS)
        weights = sites.derived(site_weights)
        self.weights = dict(zip(sites.identity, weights.tolist(), strict=True))
        """Each site's, by its name."""
        self.images = float(weights @ sites.counts)


def labellers(cohort: Cohort) -> list[tuple[int, ...]]:
    """For each finding, the rows of the sites that label it."""
    columns = range(len(cohort.labels))
    return [tuple(cohort.owners[cohort.columns == column].tolist()) for column in columns]


def regressions(cohort: Cohort, grams: Sequence[GramMatrix]) -> list[Regression]:
    """Those of the fewest sites first. The last is of all, and tells what is familiar."""
    every = {*labellers(cohort), tuple(range(len(cohort)))}
    return [Regression(cohort, rows, grams) for rows in sorted(sorted(every), key=len)]
