"""The tables of counts that leave a site in a validation, and their sums over sites."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from coinfer.core.arrays import Floats
from coinfer.decisions.orders import Step

FORMAT_VERSION = 1
LEAST_COUNT = 5
"""No figure is shown that rests on fewer images, and a site with fewer sends nothing."""
FOLDS, NOISY_FOLDS = 10, 2
"""Each patient is in one fold. A site that adds noise merges them, as it does bins."""
COARSE = 4
"""A site that adds noise merges so many neighbouring bins, as each bin adds noise to a sum."""


def _by_log_odds(low: int, high: int) -> Floats:
    """A grid has each bin's lower edge, and its last bin is open."""
    return np.r_[0, 1 / (1 + np.exp(-np.arange(low, high, 0.25)[1:]))]


PROBABILITIES = _by_log_odds(-8, 8)
TRUTHS = _by_log_odds(-14, 4)
"""A rare class can get a far smaller probability on one of its own images."""
DISTANCES = np.r_[0, np.geomspace(1e-3, 1.5, 255)]
MISFITS = np.arange(64) / 50


class Table(NamedTuple):
    shape: tuple[int, ...]
    """Before the axis of its grid. 0 stands for the number of classes."""
    grid: Floats | None
    share: float
    """Of 1/σ². Those that one spend of ε covers add up to 1."""
    entries: int = 1
    """One image adds at most 1 to so many."""
    by_fold: bool = False

    def whole_shape(self, classes: int, is_coarse: bool) -> tuple[int, ...]:
        """Its first axis runs over the folds."""
        folds = 1 if not self.by_fold else NOISY_FOLDS if is_coarse else FOLDS
        bins = () if self.grid is None else (len(self.grid) // (COARSE if is_coarse else 1),)
        return folds, *(size or classes for size in self.shape), *bins


_REPORT = {
    # The snapshot is right, and the rival is.
    "right": Table((2, 2), None, 0.04),
    # The true class, and the snapshot is right.
    "classes": Table((0, 2), None, 0.03),
    # The snapshot or the rival, and the image is a positive.
    "scores": Table((2, 2), PROBABILITIES, 0.13, entries=4),
    # The image is abnormal, the snapshot flags it, and the rival does.
    "flags": Table((2, 2, 2), None, 0.14),
    # The snapshot or the rival, its decision, and its likeliest class is right.
    "decisions": Table((2, 4, 2), None, 0.08, entries=2),
}
TABLES: dict[Step, dict[str, Table]] = {
    "cuts": {
        # By the true class, its probability.
        "truths": Table((0,), TRUTHS, 0.12, by_fold=True),
        # Of abnormal images, the probability that they are.
        "abnormal": Table((), PROBABILITIES, 0.3, by_fold=True),
        "distances": Table((), DISTANCES, 0.05, by_fold=True),
    },
    "bars": {
        # Of answers with one candidate: that class, whether it is right, and its probability.
        "sure": Table((0, 2), PROBABILITIES, 0.08, by_fold=True),
        # Of those that are right.
        "misfits": Table((), MISFITS, 0.03, by_fold=True),
    },
    "report": _REPORT,
    "comparison": _REPORT,
}


class Counts(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    tables: dict[str, tuple[Annotated[float, Field(ge=-1e6, le=1e6)], ...]]
    """Each with its entries in a row."""
    sigma: float = Field(0, ge=0, le=1e9)
    """Of the Gaussian mechanism, if there is noise. A group of images then counts as one."""
    epsilon: float | None = None
    clustering: float = Field(1, ge=1, le=1e9)
    """The mean size of an image's group, by which intervals widen."""

    def fits(self, step: Step, classes: int) -> bool:
        sizes = {name: len(values) for name, values in self.tables.items()}
        shapes = {n: t.whole_shape(classes, bool(self.sigma)) for n, t in TABLES[step].items()}
        is_whole = sizes == {name: math.prod(shape) for name, shape in shapes.items()}
        return is_whole and bool(self.sigma or min(map(min, self.tables.values())) >= 0)


def deviation_of(table: Table, sigma: float) -> float:
    return sigma * math.sqrt(table.entries / table.share)


class Tally(NamedTuple):
    """Counts, with the variance that noise and groups give each."""

    values: Floats
    noise: Floats
    clustered: Floats
    """The counts, each times its site's clustering."""

    @classmethod
    def of(
        cls, counts: Counts, step: Step, name: str, classes: int, at: float, without: int | None
    ) -> "Tally":
        """Of all folds, or `without` one.

        `at` places a coarse bin's count on the fine grid, from its start at 0 to its end at 1.
        """
        table, is_coarse = TABLES[step][name], bool(counts.sigma)
        folds = np.reshape(counts.tables[name], table.whole_shape(classes, is_coarse))
        if without is not None:
            folds = np.delete(folds, without % len(folds), 0)
        values = folds.sum(0)
        noise = np.full(values.shape, len(folds) * deviation_of(table, counts.sigma) ** 2)
        if is_coarse and table.grid is not None:
            place = np.eye(COARSE)[round(at * (COARSE - 1))]
            values, noise = np.kron(values, place), np.kron(noise, place)
        return cls(values, noise, values * counts.clustering)

    @classmethod
    def total(cls, tallies: Sequence["Tally"]) -> "Tally":
        return cls(*(np.sum(parts, 0) for parts in zip(*tallies, strict=True)))

    def part(self, *index: int | slice | list[int]) -> "Tally":
        return Tally(*(np.asarray(array[index]) for array in self))

    @property
    def images(self) -> float:
        return float(self.values.sum())
