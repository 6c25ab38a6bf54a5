"""The figures of a snapshot's validation, for each site and overall, from the sites' counts."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coinfer.core.decisions import DECISIONS, SURE, UNCALIBRATED
from coinfer.decisions.counts import LEAST_COUNT, Counts, Tally
from coinfer.evaluation import counted
from coinfer.evaluation.intervals import Estimate

Figures = dict[str, Any]
_SECOND = np.array([0.0, 1.0])
"""Marks the entries in which the last axis is true."""
_OF_ALL_IMAGES = "accuracy", "auc"
"""Other rates are rounded, as their digits would give a suppressed count by subtraction."""


class _Sites:
    """The tables of the step `report` or `comparison`, of one site or several."""

    def __init__(self, sites: Sequence[Counts], classes: int) -> None:
        self._sites, self._classes = sites, classes

    def tally(self, name: str, *index: int | slice) -> Tally:
        """A site with too few such images is left out, unless others' cover it.

        Otherwise the overall figure, less those of the other sites, would show its own.
        """
        own = [
            Tally.of(c, "report", name, self._classes, 0.5, None).part(*index) for c in self._sites
        ]
        enough = [each for each in own if each.is_enough]
        few = [each for each in own if not each.is_enough]
        if enough and few and not Tally.total(few).is_enough:
            return Tally.total(enough)
        return Tally.total(own)


def _flat(**estimates: Estimate) -> Figures:
    figures: Figures = {}
    for name, (value, interval) in estimates.items():
        if value is not None and name not in _OF_ALL_IMAGES:
            value = round(value, 2)
        figures |= {name: value, f"{name}_interval": interval}
    return figures


def _images(tally: Tally, step: int = 1) -> int | None:
    return step * round(tally.images / step) if tally.is_enough else None


def _of_model(sites: _Sites, row: int, classes: int, has_normal: bool) -> Figures:
    """`row` is 0 for the snapshot, and 1 for its rival."""
    marks = _SECOND if row else _SECOND[:, None]
    sensitivity = accuracy = counted.share(sites.tally("right"), marks)
    if has_normal:
        sensitivity = counted.share(sites.tally("flags", 1), marks)
        specificity = counted.share(sites.tally("flags", 0), 1 - marks)
    elif accuracy.value is not None and accuracy.interval and classes > 1:
        # Each wrong label is a false alarm of one of the other classes.
        value, low, high = 1 - (1 - np.r_[accuracy.value, accuracy.interval]) / (classes - 1)
        specificity = Estimate(value, (math.floor(100 * low) / 100, math.ceil(100 * high) / 100))
    else:
        specificity = Estimate()
    auc = counted.auc(sites.tally("scores", row, 0), sites.tally("scores", row, 1))
    return _flat(accuracy=accuracy, sensitivity=sensitivity, specificity=specificity, auc=auc)


def _decisions(sites: _Sites, row: int) -> Figures:
    decided = sites.tally("decisions", row)
    shares = {
        name: counted.share(decided, np.eye(len(DECISIONS))[code, :, None])
        for code, name in enumerate(DECISIONS)
        if code != UNCALIBRATED
    }
    return _flat(
        **shares, right_when_sure=counted.share(sites.tally("decisions", row, SURE), _SECOND)
    )


def _row(sites: _Sites, classes: int, has_normal: bool, calibrated: tuple[bool, bool]) -> Figures:
    models = [_of_model(sites, row, classes, has_normal) for row in (0, 1)]
    for row in np.flatnonzero(calibrated).tolist():
        models[row] |= _decisions(sites, row)
    gains = {"accuracy": counted.difference(sites.tally("right"))}
    if has_normal:
        cleared = sites.tally("flags", 0).part(slice(None, None, -1), slice(None, None, -1))
        gains["sensitivity"] = counted.difference(sites.tally("flags", 1))
        gains["specificity"] = counted.difference(cleared)
    sides = (sites.tally("flags", side) for side in (0, 1))
    if has_normal and any(s.images and not s.is_enough and not s.noise.any() for s in sides):
        # The other side's rate and interval would tell its size, and so the few.
        hidden = {"sensitivity": Estimate(), "specificity": Estimate()}
        models, gains = [model | _flat(**hidden) for model in models], gains | hidden
    images = {"images": _images(sites.tally("right"))}
    return images | models[0] | {"rival": models[1], "gain": _flat(**gains)}


def figures(
    counts: Mapping[str, Counts],
    labels: Sequence[str],
    has_normal: bool,
    calibrated: tuple[bool, bool],
) -> Figures:
    """`calibrated` says whether the snapshot and its rival make decisions."""
    classes, everyone = len(labels), _Sites(list(counts.values()), len(labels))
    by_class = {label: everyone.tally("classes", column) for column, label in enumerate(labels)}
    return {
        "overall": _row(everyone, classes, has_normal, calibrated),
        "sites": {
            name: _row(_Sites([own], classes), classes, has_normal, calibrated)
            for name, own in counts.items()
        },
        "classes": {
            label: {"images": _images(own, LEAST_COUNT)}
            | _flat(sensitivity=counted.share(own, _SECOND))
            for label, own in by_class.items()
        },
    }
