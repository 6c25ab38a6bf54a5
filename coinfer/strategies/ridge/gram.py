"""The aggregator's half of ridge regression: checking Gram matrices, and whitening by their sum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, Tensors
from coinfer.core.spec import ModelSpec
from coinfer.errors import InvalidInput
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.ridge.algebra import (
    COUNT_NOISE,
    answer_of,
    balance,
    invert,
    noise_edge,
    penalty_for,
)
from coinfer.strategies.ridge.site_weights import site_weights, sure_counts, weighed_counts
from coinfer.strategies.strategy import Blinded, Plan

_ROUNDING = 1e-5
_NOISE_MARGIN = 8.0
"""In deviations."""
_RESTORED = 0.4
"""A class that only sites of low weight hold gets this power of what it lost back."""
_MOST_ALIKE = 10.0
"""A site's images are near-copies if their mean leverage is this many times below the typical."""
_HALF_FAMILIAR = 3.0
"""An image with this many times the usual leverage has a familiarity of a half."""


@dataclass(frozen=True, eq=False)
class GramMatrix:
    """A site's checked Gram matrix, in half the memory."""

    upper: Floats
    """The entries on and above the diagonal, row by row."""

    @classmethod
    def checked(cls, matrix: Floats, model: ModelSpec) -> "GramMatrix":
        """Refuse what no `sum(model.counts)` features of length 1 and the declared noise give."""
        width = len(matrix)
        if not np.isfinite(matrix).all():
            raise _refusal("is not finite")
        matrix, images = matrix.astype(np.float64), sum(model.counts)
        noise, slack = model.noise, _ROUNDING * images
        if np.abs(matrix - matrix.T).max() > slack / width:
            raise _refusal("is not symmetric")
        # The declared counts are noisy too.
        variances = 2 * width + np.count_nonzero(model.counts) * COUNT_NOISE**2
        if matrix.trace() > images + slack + _NOISE_MARGIN * noise * math.sqrt(variances):
            raise _refusal(f"is larger than its {images} declared images allow")
        # A negative direction could cancel what the honest sites have given.
        floor = slack / 100 + noise_edge(noise, width) + _NOISE_MARGIN * noise
        try:
            np.linalg.cholesky(matrix + floor * np.eye(width))
        except np.linalg.LinAlgError:
            raise _refusal("has a negative eigenvalue that its noise does not explain") from None
        return cls(matrix[np.triu_indices(width)].astype(np.float32))


def _refusal(fault: str) -> InvalidInput:
    return InvalidInput(f"the model's Gram matrix {fault}; remove its folder and fit it again")


class PooledGram(Plan):
    """The sum of the Gram matrices of exactly the sites that a query goes to, inverted."""

    def __init__(self, cohort: Cohort, grams: Sequence[GramMatrix | None]) -> None:
        weights, counts = cohort.derived(site_weights), weighed_counts(cohort)
        total = _weighed_sum(grams, weights)
        noises = [model.noise for model in cohort.models]
        edge = noise_edge(float(np.linalg.norm(weights * noises)), len(total))
        sure = sure_counts(cohort)
        totals, kept = cohort.by_class(sure), cohort.by_class(sure * weights[cohort.owners])
        lost = totals / kept.clip(1e-30) * kept.sum() / totals.sum()
        factors = balance(totals, edge) * lost**_RESTORED
        shares = cohort.shares(counts)
        gains = weights[cohort.owners] * factors[cohort.columns]
        self._gains = np.split(
            np.divide(gains, shares, np.zeros_like(shares), where=shares > 0),
            np.flatnonzero(np.diff(cohort.owners)) + 1,
        )
        self._precision = invert(total, edge)
        # The mean leverage of the training images, each as if it had been left out.
        fitted = len(total) - penalty_for(edge) * self._precision.trace()
        images = counts.sum() if edge else _distinct_images(cohort, grams, self._precision)
        usual = max(fitted, 1e-3) / max(images - fitted, 1e-3)
        # Noise inflates that estimate, and no image has a leverage above 1 / λ.
        self._usual_leverage = min(usual, 1 / penalty_for(edge)) if edge else usual

    def transform(self, query: Tensors) -> Tensors:
        """An image's familiarity, in (0, 1], falls as its leverage qᵀv rises."""
        features = query["features"]
        vectors = features @ self._precision
        leverage = (vectors * features).sum(1) / self._usual_leverage
        familiarity = 1 / (1 + (leverage / _HALF_FAMILIAR) ** 2)
        return {"whitened": vectors.astype("f4"), "familiarity": familiarity.astype("f4")}

    def inputs(self, row: int, query: Tensors) -> Tensors:
        return {"whitened": query["whitened"]}

    def blinded(self, inputs: Tensors) -> Blinded:
        """A random basis of the vectors' span, as replies are linear.

        From the same images under two whitenings, a site could solve for the others' Gram matrices.
        """
        vectors = inputs["whitened"].astype(np.float64)
        rank = min(vectors.shape)
        span = np.linalg.qr(vectors.T).Q if rank < vectors.shape[1] else np.eye(rank)
        turn, signs = np.linalg.qr(np.random.default_rng().normal(size=(rank, rank)))
        basis = span @ (turn * np.sign(signs.diagonal()))
        coordinates = vectors @ basis
        return {"whitened": basis.T.astype("f4")}, lambda reply: {
            "scores": coordinates @ reply["scores"]
        }

    def answer(self, row: int, reply: Tensors, query: Tensors) -> Answer:
        """A site's partial score for a class is divided by its share of the class's images.

        That estimates the whole sum, and the estimates' mean by those shares is the sum again.
        """
        gains = self._gains[row]
        estimates = (reply["scores"] * gains).astype(np.float32)
        answer = answer_of(estimates, gains > 0)
        return replace(answer, scores=estimates, familiarity=query["familiarity"])


def _distinct_images(
    cohort: Cohort, grams: Sequence[GramMatrix | None], precision: Floats
) -> float:
    """The exact sites' images, less those of a site that holds one scene many times over.

    Such images have almost no leverage. Counted in full, they would make all others look unusual.
    """
    upper = (2 * precision - np.diag(precision.diagonal()))[np.triu_indices(len(precision))]
    sites = [(m.upper, sum(s.counts)) for m, s in zip(grams, cohort.models, strict=True) if m]
    leverages = np.array([own @ upper for own, _ in sites]).clip(1e-9)
    images = np.array([count for _, count in sites]).clip(1)
    typical = np.average(leverages / images, weights=leverages)
    return float(
        np.where(images * typical > _MOST_ALIKE * leverages, leverages / typical, images).sum()
    )


def _weighed_sum(grams: Sequence[GramMatrix | None], weights: Floats) -> Floats:
    """float64 [width, width]"""
    pairs = [(gram.upper, w) for gram, w in zip(grams, weights, strict=True) if gram]
    upper = np.zeros(len(pairs[0][0]))
    for values, weight in pairs:
        upper += values if weight == 1 else weight * values
    width = math.isqrt(2 * len(upper))
    total = np.empty((width, width))
    rows, columns = np.triu_indices(width)
    total[rows, columns] = total[columns, rows] = upper
    return total
