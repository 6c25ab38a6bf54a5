"""Asking each site under every whitening that it is a part of, and reading its partial scores."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, Tensors
from coinfer.strategies.cohort import Cohort
from coinfer.strategies.findings.head import answer_of
from coinfer.strategies.findings.pool import Regression, labellers
from coinfer.strategies.ridge.folding import gram_width
from coinfer.strategies.ridge.plan import random_basis
from coinfer.strategies.ridge.whitening import FOLDED, WHITENED
from coinfer.strategies.strategy import Blinded, Plan


def shares_of(cohort: Cohort) -> Floats:
    """[entries]; a site's share of the images that are labelled for a finding."""
    return cohort.shares(np.array([model.images for model in cohort.models], float)[cohort.owners])


class FindingsPlan(Plan):
    def __init__(self, cohort: Cohort, pooled: Sequence[Regression]) -> None:
        """If a regression is of more sites, its findings are scaled up by the images missing."""
        names, images = list(cohort.identity), np.array([model.images for model in cohort.models])
        by_column = [
            next(each for each in pooled if all(names[row] in each.weights for row in rows))
            for rows in labellers(cohort)
        ]
        self._regressions = list(dict.fromkeys([pooled[-1], *by_column]))
        numbers = np.array(list(map(self._regressions.index, by_column)))[cohort.columns]
        entries = zip(cohort.owners.tolist(), cohort.columns.tolist(), strict=True)
        weights = np.array([by_column[c].weights[names[row]] for row, c in entries])
        present = cohort.by_class(weights * images[cohort.owners])
        missing = np.array([each.images for each in by_column]) / present.clip(1e-30)
        gains = weights * missing[cohort.columns] / cohort.derived(shares_of)
        starts = np.flatnonzero(np.diff(cohort.owners)) + 1
        self._gains = np.split(gains, starts)
        views = [np.unique(own, return_inverse=True) for own in np.split(numbers, starts)]
        self._places = [places for _, places in views]
        self._forms = [
            (FOLDED if gram_width(model) < model.width else WHITENED, tuple(own.tolist()))
            for model, (own, _) in zip(cohort.models, views, strict=True)
        ]

    def transform(self, query: Tensors) -> Tensors:
        whitened = [each.whitening(query["features"]) for each in self._regressions]
        forms: Tensors = {
            repr((form, numbers)): np.stack([whitened[number][form] for number in numbers], 1)
            for form, numbers in set(self._forms)
        }
        return forms | {"familiarity": whitened[0]["familiarity"]}

    def inputs(self, row: int, query: Tensors) -> Tensors:
        """[images, whitenings, width]"""
        return {WHITENED: query[repr(self._forms[row])]}

    def blinded(self, inputs: Tensors) -> Blinded:
        basis, coordinates = random_basis(inputs[WHITENED])
        return {WHITENED: basis[:, None]}, lambda reply: {
            "scores": coordinates @ reply["scores"][:, 0]
        }

    def answer(self, row: int, reply: Tensors, query: Tensors) -> Answer:
        """A site's estimate of each whole score. Their mean by `shares_of` is that score."""
        places = self._places[row]
        own = reply["scores"][:, places, np.arange(len(places))]
        return replace(answer_of(own * self._gains[row]), familiarity=query["familiarity"])
