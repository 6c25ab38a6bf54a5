"""The tables of counts that leave a site in a validation, and their sums over sites."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from coinfer.core.arrays import Floats, Mask
from coinfer.core.cases import LAST_BAND, Sizes, band_of, span_of

FORMAT_VERSION = 1
LEAST_COUNT = 5
"""No figure is shown that rests on fewer images, and a site with fewer sends nothing."""
FOLDS = 10
"""Each patient is in one. A table for each would multiply a site's noise, so there the even folds
set the cuts and the odd ones measure them."""
EVEN, ODD, BOTH = (0,), (1,), (0, 1)
_MOST_DEVIATIONS = 8
COARSE = 4
"""A site that adds noise merges so many neighbouring bins, as each bin adds noise to a sum."""


def by_log_odds(low: int, high: int) -> Floats:
    """A grid has each bin's lower edge, and its last bin is open."""
    return np.append(0.0, 1 / (1 + np.exp(-np.arange(low, high, 0.25)[1:])))


PROBABILITIES = by_log_odds(-8, 8)
DISTANCES = np.r_[0, np.geomspace(1e-3, 1.5, 255)]


class Table(NamedTuple):
    shape: tuple[int, ...]
    """Before the axis of its grid. 0 stands for the number of labels."""
    grid: Floats | None
    halves: tuple[int, ...]
    """The folds that it counts under noise."""
    share: float
    """Of 1/σ². Those that one spend of ε covers add up to 1 in either half. A table with none is
    not sent under noise."""
    entries: int = 1
    """One image adds at most 1 to so many."""
    by_group: bool = False
    """A group weighs 1 wherever it has an image, with or without noise."""

    def whole_shape(self, labels: int, is_coarse: bool) -> tuple[int, ...]:
        """Its first axis runs over the folds."""
        folds = FOLDS if self.halves == EVEN and not is_coarse else 1
        bins = () if self.grid is None else (len(self.grid) // (COARSE if is_coarse else 1),)
        return folds, *(size or labels for size in self.shape), *bins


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
    cases: dict[Annotated[int, Field(ge=1, le=LAST_BAND)], "Counts"] = {}
    """By band, the same tables of cases. A site that adds noise spends nothing on these."""
    sizes: Sizes = (1, 1)
    """Of what is counted, in images."""


def sent(tables: Mapping[str, Table], is_noisy: bool) -> dict[str, Table]:
    return {name: table for name, table in tables.items() if table.share or not is_noisy}


def deviation_of(table: Table, sigma: float) -> float:
    return sigma and sigma * math.sqrt(table.entries / table.share)


class Tally(NamedTuple):
    """Counts, with the variance that noise and groups give each."""

    values: Floats
    noise: Floats
    clustered: Floats
    """The counts, each times its site's clustering."""

    @classmethod
    def total(cls, tallies: Sequence["Tally"]) -> "Tally":
        return cls(*(np.sum(parts, 0) for parts in zip(*tallies, strict=True)))

    def part(self, *index: int | slice | list[int]) -> "Tally":
        return Tally(*(np.asarray(array[index]) for array in self))

    @property
    def images(self) -> float:
        return float(self.values.sum())

    @property
    def is_enough(self) -> bool:
        """Whether a figure may rest on these. Noise alone must not pass for images."""
        return self.images - 2 * math.sqrt(self.noise.sum()) > LEAST_COUNT - 0.5


class Sheet(NamedTuple):
    """One site's counts of a step, with what it takes to read them."""

    counts: Counts
    tables: Mapping[str, Table]
    held: Mask
    """[labels]; those that it may have counted. Its other rows are mere noise."""

    def tally(self, name: str, at: float = 0.0, without: int | None = None) -> Tally:
        """Of all folds, or `without` one.

        `at` places a coarse bin's count on the fine grid, from its start at 0 to its end at 1.
        """
        counts, table, is_coarse = self.counts, self.tables[name], bool(self.counts.sigma)
        folds = np.reshape(counts.tables[name], table.whole_shape(len(self.held), is_coarse))
        if without is not None and len(folds) > 1:
            folds = np.delete(folds, without, 0)
        # Half of a site's patients stand for all of them in an overall figure.
        scale = 2 if is_coarse and table.halves == ODD else 1
        values = scale * folds.sum(0)
        noise = np.full(values.shape, (scale * deviation_of(table, counts.sigma)) ** 2)
        if is_coarse and table.grid is not None:
            place = np.eye(COARSE)[round(at * (COARSE - 1))]
            values, noise = np.kron(values, place), np.kron(noise, place)
        return Tally(values, noise, values * scale * counts.clustering)

    def fits(self, most_images: float) -> bool:
        """Whether so many held-out images can give these."""
        counts, tables, is_coarse = self.counts, self.tables, bool(self.counts.sigma)
        sizes = {n: math.prod(t.whole_shape(len(self.held), is_coarse)) for n, t in tables.items()}
        if sizes != {name: len(values) for name, values in counts.tables.items()}:
            return False
        for name, table in tables.items():
            values = np.array(counts.tables[name])
            slack = _MOST_DEVIATIONS * deviation_of(table, counts.sigma)
            images = (values - slack).clip(0).sum() / table.entries
            if values.min() < -slack or images > most_images + 1e-3:
                return False
            # The first table has every image that the others have.
            most_images = images if not is_coarse and name == next(iter(tables)) else most_images
        return all(
            not (is_coarse or own.sigma or own.cases)
            and all(band_of(size) == band for size in own.sizes)
            and self._replace(counts=own).fits(most_images)
            for band, own in counts.cases.items()
        )


def by_band(sheets: Iterable[Sheet]) -> dict[int, list[Sheet]]:
    """The sheets of cases, from the sites that have some of each band."""
    bands: dict[int, list[Sheet]] = {}
    for sheet in sheets:
        for band, own in sheet.counts.cases.items():
            bands.setdefault(band, []).append(sheet._replace(counts=own))
    return dict(sorted(bands.items()))


def sizes_in(sheets: Iterable[Sheet]) -> Sizes:
    return span_of([size for sheet in sheets for size in sheet.counts.sizes])
