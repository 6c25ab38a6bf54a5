"""The figures of a snapshot's validation, for each site and overall, from the sites' counts."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from coinfer.core.cases import sizes_in_words
from coinfer.core.decisions import DECISIONS, SURE, UNCALIBRATED
from coinfer.decisions.counts import Sheet, Tally, by_band, sizes_in
from coinfer.evaluation import counted
from coinfer.evaluation.intervals import Estimate

Figures = dict[str, Any]
SECOND = np.array([0.0, 1.0])
"""Marks the entries in which the last axis is true."""
_OF_ALL_IMAGES = "accuracy", "auc"
"""Other rates are rounded, as their digits would give a suppressed count by subtraction."""


class Sites:
    """The tables of the step `report` or `comparison`, of one site or several."""

    def __init__(self, sheets: Sequence[Sheet]) -> None:
        self._held = [sheet.held for sheet in sheets]
        self._tallies = [{name: own.tally(name, 0.5) for name in own.tables} for own in sheets]

    def tally(self, name: str, *index: int | slice, label: int | None = None) -> Tally:
        """A site with too few such images is left out, unless others' cover it.

        Otherwise the overall figure, less those of the other sites, would show its own. With a
        `label`, only the sites that may have counted it are heard.
        """
        own = [
            Tally(*(x * (label is None or held[label]) for x in tallies[name].part(*index)))
            for tallies, held in zip(self._tallies, self._held, strict=True)
        ]
        enough = [each for each in own if each.is_enough]
        few = [each for each in own if not each.is_enough]
        if enough and few and not Tally.total(few).is_enough:
            return Tally.total(enough)
        return Tally.total(own)


def flat(**estimates: Estimate) -> Figures:
    figures: Figures = {}
    for name, (value, interval) in estimates.items():
        if value is not None and name not in _OF_ALL_IMAGES:
            value = round(value, 2)
        figures |= {name: value, f"{name}_interval": interval}
    return figures


def images_in(tally: Tally, step: int = 1) -> int | None:
    return step * round(tally.images / step) if tally.is_enough else None


def has_few(sides: Iterable[Tally]) -> bool:
    """If so, the other side's rate and interval would tell its size, and so the few."""
    return any(side.images and not side.is_enough and not side.noise.any() for side in sides)


def _of_model(sites: Sites, row: int, classes: int, has_flag: bool) -> Figures:
    """`row` is 0 for the snapshot, and 1 for its rival."""
    marks = SECOND if row else SECOND[:, None]
    sensitivity = accuracy = counted.share(sites.tally("right"), marks)
    if has_flag:
        sensitivity = counted.share(sites.tally("flags", 1), marks)
        specificity = counted.share(sites.tally("flags", 0), 1 - marks)
    elif accuracy.value is not None and accuracy.interval and classes > 1:
        # Each wrong label is a false alarm of one of the other classes.
        value, low, high = 1 - (1 - np.r_[accuracy.value, accuracy.interval]) / (classes - 1)
        specificity = Estimate(value, (math.floor(100 * low) / 100, math.ceil(100 * high) / 100))
    else:
        specificity = Estimate()
    auc = counted.auc(sites.tally("scores", row, 0), sites.tally("scores", row, 1))
    return flat(accuracy=accuracy, sensitivity=sensitivity, specificity=specificity, auc=auc)


def _decisions(sites: Sites, row: int) -> Figures:
    decided = sites.tally("decisions", row)
    shares = {
        name: counted.share(decided, np.eye(len(DECISIONS))[code, :, None])
        for code, name in enumerate(DECISIONS)
        if code != UNCALIBRATED
    }
    return flat(
        **shares, right_when_sure=counted.share(sites.tally("decisions", row, SURE), SECOND)
    )


def _row(sites: Sites, classes: int, has_flag: bool, calibrated: tuple[bool, bool]) -> Figures:
    models = [_of_model(sites, row, classes, has_flag) for row in (0, 1)]
    for row in np.flatnonzero(calibrated).tolist():
        models[row] |= _decisions(sites, row)
    gains = {"accuracy": counted.difference(sites.tally("right"))}
    if has_flag:
        cleared = sites.tally("flags", 0).part(slice(None, None, -1), slice(None, None, -1))
        gains["sensitivity"] = counted.difference(sites.tally("flags", 1))
        gains["specificity"] = counted.difference(cleared)
    if has_flag and has_few(sites.tally("flags", side) for side in (0, 1)):
        hidden = {"sensitivity": Estimate(), "specificity": Estimate()}
        models, gains = [model | flat(**hidden) for model in models], gains | hidden
    images = {"images": images_in(sites.tally("right"))}
    return images | models[0] | {"rival": models[1], "gain": flat(**gains)}


Details = Callable[[Sites, Sequence[str]], tuple[Figures, Figures]]
"""A kind's own figures about the snapshot and about its rival, from some sites and the labels."""


def figures(
    sheets: Mapping[str, Sheet],
    labels: Sequence[str],
    has_flag: bool,
    calibrated: tuple[bool, bool],
    details: Details = lambda sites, labels: ({}, {}),
) -> Figures:
    """`calibrated` says whether the snapshot and its rival make decisions."""

    def row(own: Iterable[Sheet]) -> Figures:
        sites = Sites(list(own))
        common, (first, second) = (
            _row(sites, len(labels), has_flag, calibrated),
            details(sites, labels),
        )
        return common | first | {"rival": common["rival"] | second}

    return {
        "overall": row(sheets.values()),
        "sites": {name: row([own]) for name, own in sheets.items()},
        "cases": {
            sizes_in_words(sizes_in(own)): row(own) for own in by_band(sheets.values()).values()
        },
    }
