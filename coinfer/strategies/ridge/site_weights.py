"""How much each site's noisy part of ridge regression counts. Exact sites always count fully."""

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.pooling import gives_partial_scores
from coinfer.strategies.ridge.algebra import COUNT_NOISE, noise_edge, penalty_for
from coinfer.strategies.ridge.folding import gram_width

_COUNT_MARGIN = 2.5
"""In deviations."""
_TOLERANCES = np.geomspace(1e-3, 1e3, 19)
# A class's odds of error grow with its noise, as its sample shrinks, and as it counts for less than
# other classes. These three were fitted on training images, in networks of mixed ε.
_NOISE_COST, _SAMPLE_COST, _IMBALANCE_COST = 0.4, 1.5, 0.03


def sure_counts(cohort: Cohort) -> Floats:
    """[entries]; the declared counts, or 0 for a client of another kind.

    At a very small ε a tiny site may declare thousands of images. So counts shrink where their
    noise is large beside a class's size in the whole network, as the less noisy sites show it.
    """
    given = gives_partial_scores(cohort)
    noises = np.array([model.noise for model in cohort.models])
    margins, counts = _COUNT_MARGIN * COUNT_NOISE * noises, cohort.counts * given[cohort.owners]
    order = np.argsort(margins)
    images = cohort.by_client(counts)[order].cumsum()
    doubts = np.sqrt((cohort.classes_held() * margins**2)[order].cumsum())
    usual = max((images - doubts).max() / np.count_nonzero(cohort.by_class(counts)), 1)
    trust = given / (1 + (margins / usual) ** 2)
    sure: Floats = counts * (trust / trust.max())[cohort.owners]
    return sure


def site_weights(cohort: Cohort) -> Floats:
    """[clients], with a largest value of 1; 0 for a client of another kind. Use `cohort.derived`.

    A site's weight is 1 / (1 + noise² / (t · images)). A low tolerance t keeps noise out, and a
    high one keeps images and classes in. The t with the fewest expected errors is taken.
    """
    given = gives_partial_scores(cohort).astype(float)
    edges = np.array([noise_edge(model.noise, gram_width(model)) for model in cohort.models])
    if not edges.any():
        return given
    counts = sure_counts(cohort)
    images, totals = cohort.by_client(counts).clip(1), cohort.by_class(counts)

    def weights_at(tolerance: float) -> Floats:
        weights: Floats = given / (1 + edges**2 / (tolerance * images))
        return weights / float(weights.max())

    def errors(weights: Floats) -> float:
        each = weights[cohort.owners]
        weighed = cohort.by_class(each * counts).clip(1e-30)
        noise = np.sqrt(penalty_for(float(np.linalg.norm(weights * edges))) / weighed)
        sample = np.sqrt(cohort.by_class(each**2 * counts)) / weighed
        means = weighed / totals.clip(1)
        imbalance = np.log((means @ weighed / weighed.sum() / means).clip(1))
        odds = _NOISE_COST * noise + _SAMPLE_COST * sample + _IMBALANCE_COST * imbalance
        return float(totals @ (odds / (1 + odds)))

    return min(map(weights_at, _TOLERANCES), key=errors)


def weighed_counts(cohort: Cohort) -> Floats:
    """[entries]"""
    return cohort.counts * cohort.derived(site_weights)[cohort.owners]
