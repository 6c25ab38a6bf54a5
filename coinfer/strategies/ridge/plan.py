"""Asking ridge sites about whitened features, and reading their partial scores."""

from dataclasses import replace

import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, Tensors
from coinfer.core.labels import label_key
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.ridge.algebra import answer_of, balance
from coinfer.strategies.ridge.folding import gram_width
from coinfer.strategies.ridge.site_weights import site_weights, sure_counts, weighed_counts
from coinfer.strategies.ridge.whitening import FOLDED, WHITENED, Whitening
from coinfer.strategies.strategy import Blinded, Plan

_RESTORED = 0.4
"""A class that only sites of low weight hold gets this power of what it lost back."""


def random_basis(vectors: Floats) -> tuple[Floats, Floats]:
    """One of the span of `vectors: [..., width]`, and their coordinates in it.

    From the same images under two whitenings, a site could solve for the others' Gram matrices.
    Its replies are linear, so it can be sent this instead.
    """
    rows = vectors.reshape(-1, vectors.shape[-1]).astype(np.float64)
    rank = min(rows.shape)
    span = np.linalg.qr(rows.T).Q if rank < rows.shape[1] else np.eye(rank)
    turn, signs = np.linalg.qr(np.random.default_rng().normal(size=(rank, rank)))
    basis = span @ (turn * np.sign(signs.diagonal()))
    return basis.T.astype("f4"), vectors @ basis


class RidgePlan(Plan):
    def __init__(self, cohort: Cohort, whitening: Whitening) -> None:
        """If the whitening is of more sites, each class is scaled up by the images missing."""
        weights, counts = cohort.derived(site_weights), weighed_counts(cohort)
        sure = sure_counts(cohort)
        totals, kept = cohort.by_class(sure), cohort.by_class(sure * weights[cohort.owners])
        lost = totals / kept.clip(1e-30) * kept.sum() / totals.sum()
        present = cohort.by_class(counts)
        pooled = [whitening.images_of.get(label_key(label), 0) for label in cohort.labels]
        missing = np.maximum(pooled, present) / present.clip(1e-30)
        factors = balance(totals, whitening.edge) * lost**_RESTORED * missing
        shares = cohort.shares(counts)
        gains = weights[cohort.owners] * factors[cohort.columns]
        self._gains = np.split(
            np.divide(gains, shares, np.zeros_like(shares), where=shares > 0),
            np.flatnonzero(np.diff(cohort.owners)) + 1,
        )
        self._whitening = whitening
        self._forms = [FOLDED if gram_width(m) < m.width else WHITENED for m in cohort.models]

    def transform(self, query: Tensors) -> Tensors:
        return self._whitening(query["features"])

    def inputs(self, row: int, query: Tensors) -> Tensors:
        return {WHITENED: query[self._forms[row]]}

    def blinded(self, inputs: Tensors) -> Blinded:
        basis, coordinates = random_basis(inputs[WHITENED])
        return {WHITENED: basis}, lambda reply: {"scores": coordinates @ reply["scores"]}

    def answer(self, row: int, reply: Tensors, query: Tensors) -> Answer:
        """A site's partial score for a class is divided by its share of the class's images.

        That estimates the whole sum, and the estimates' mean by those shares is the sum again.
        """
        gains = self._gains[row]
        estimates = (reply["scores"] * gains).astype(np.float32)
        answer = answer_of(estimates, gains > 0)
        return replace(answer, scores=estimates, familiarity=query["familiarity"])
