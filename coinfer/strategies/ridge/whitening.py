"""The inverse of the sum of some sites' Gram matrices, by which queries are whitened."""

from collections.abc import Sequence

import numpy as np

from coinfer.core.arrays import Floats, Tensors
from coinfer.core.labels import label_key
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.ridge.algebra import PENALTY, invert, noise_edge, penalty_for, penalty_of
from coinfer.strategies.ridge.folding import folded, unfolded
from coinfer.strategies.ridge.gram import GramMatrix, upper_entries, weighed_sum
from coinfer.strategies.ridge.site_weights import site_weights, weighed_counts

WHITENED, FOLDED = "whitened", "whitened and folded"
_MOST_ALIKE = 10.0
"""A site's images are near-copies if their mean leverage is this many times below the typical."""
_HALF_FAMILIAR = 3.0
"""An image with this many times the usual leverage has a familiarity of a half."""


class _Sites:
    """Some of a cohort's, whose Gram matrices have one width."""

    def __init__(self, cohort: Cohort, grams: dict[int, GramMatrix], stiffness: float) -> None:
        rows = list(grams)
        weights, models = cohort.derived(site_weights)[rows], [cohort.models[r] for r in rows]
        self.grams, self.counts = list(grams.values()), [sum(model.counts) for model in models]
        self.total = weighed_sum(self.grams, weights)
        self.noise = float(np.linalg.norm(weights * [model.noise for model in models]))
        self.images = float(weights @ self.counts)
        follows = not self.noise and all(model.revision for model in models)
        self.penalty = stiffness * (penalty_of(self.total) if follows else PENALTY)

    def precision(self) -> Floats:
        return invert(self.total, noise_edge(self.noise, len(self.total)), self.penalty)


class Whitening:
    """For one set of sites.

    Where some have folded their features, all sites' images give one regression on the folded
    ones. The other sites add what the whole features gain over those, by their share of the images.
    """

    def __init__(
        self, cohort: Cohort, grams: Sequence[GramMatrix | None], stiffness: float = 1.0
    ) -> None:
        """`stiffness` multiplies λ."""
        given = {row: gram for row, gram in enumerate(grams) if gram}
        whole = {row: g for row, g in given.items() if g.width == cohort.models[row].width}
        rest = {row: gram for row, gram in given.items() if row not in whole}
        wide, narrow = (_Sites(cohort, each, stiffness) if each else None for each in (whole, rest))
        first = narrow or wide
        assert first
        total, noise, images, penalty = first.total, first.noise, first.images, first.penalty
        if wide and narrow:
            part = folded(folded(wide.total).T)
            wide_noise = wide.noise * len(wide.total) / len(part)
            total, noise = total + part, float(np.hypot(noise, wide_noise))
            images, penalty = images + wide.images, wide.penalty
        self.edge = noise_edge(noise, len(total))
        precision = invert(total, self.edge, penalty)
        self._precisions = {FOLDED if narrow else WHITENED: precision}
        if wide and narrow:
            share, width = wide.images / images, len(wide.total)
            gap = precision - share * invert(part, noise_edge(wide_noise, len(part)), penalty)
            lifted = unfolded(unfolded(gap, width).T, width)
            self._precisions[WHITENED] = share * wide.precision() + lifted
        totals = cohort.by_class(weighed_counts(cohort))
        self.images_of = dict(zip(map(label_key, cohort.labels), totals.tolist(), strict=True))
        """Each class's, by the sites' weights."""
        # The mean leverage of the training images, each as if it had been left out.
        penalty = penalty_for(self.edge, penalty)
        fitted = len(total) - penalty * precision.trace()
        images = images if self.edge or narrow else _distinct_images(first, precision)
        usual = max(fitted, 1e-3) / max(images - fitted, 1e-3)
        # Noise inflates that estimate, and no image has a leverage above 1 / λ.
        self._usual_leverage = min(usual, 1 / penalty) if self.edge else usual

    def __call__(self, features: Floats) -> Tensors:
        """An image's familiarity, in (0, 1], falls as its leverage qᵀv rises."""
        forms: Tensors = {}
        for name, precision in self._precisions.items():
            seen = folded(features, len(precision))
            vectors = seen @ precision
            if not forms:
                leverage = (vectors * seen).sum(1) / self._usual_leverage
                forms["familiarity"] = (1 / (1 + (leverage / _HALF_FAMILIAR) ** 2)).astype("f4")
            forms[name] = vectors.astype(features.dtype)
        return forms


def _distinct_images(sites: _Sites, precision: Floats) -> float:
    """The exact sites' images, less those of a site that holds one scene many times over.

    Such images have almost no leverage. Counted in full, they would make all others look unusual.
    """
    twice = 2 * precision
    np.fill_diagonal(twice, precision.diagonal())
    upper = twice[upper_entries(len(precision))]
    leverages = np.array([gram.upper @ upper for gram in sites.grams]).clip(1e-9)
    images = np.array(sites.counts).clip(1)
    typical = np.average(leverages / images, weights=leverages)
    return float(
        np.where(images * typical > _MOST_ALIKE * leverages, leverages / typical, images).sum()
    )
