"""The one table that every importer gives: each image's file, labels, group, site and split."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.labels import label_key, listed
from coinfer.datasets.options import DataOptions, split_spec
from coinfer.datasets.source import SPLITS, Skipped, Source, Split, merge_labels
from coinfer.errors import InvalidInput

SEPARATOR = "|"
"""Between the labels of one image, in a sheet that coinfer writes."""


@dataclass(frozen=True, slots=True)
class Row:
    file: Path
    labels: tuple[str, ...]
    """Empty for an image that nobody has labelled."""
    split: str = "train"
    """Or `test` or `validation`."""
    site: str = ""
    group: str = ""
    place: str = ""
    """Where its labels are written, such as `labels.csv row 4`."""
    member: int = 0
    """Its position in a file that holds many images."""

    @property
    def label(self) -> str:
        return SEPARATOR.join(self.labels)


@dataclass
class Table:
    importers: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    """Those that the data declares, in its order. A row may add others."""
    skipped: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    """What no client will train on, by name, under its split and the reason."""
    notes: list[str] = field(default_factory=list)
    sheets: list[Path] = field(default_factory=list)
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each sheet, the column that was read for each role."""
    is_reworded: bool = False
    """A training label is not as its file spells it, so the files' digest does not cover it."""

    def skip(self, name: object, reason: str, split: str = "train") -> None:
        self.skipped[split, reason].append(str(name))

    @property
    def labelled(self) -> list[Row]:
        return [row for row in self.rows if row.labels]


def _check_one_label(table: Table, options: DataOptions) -> None:
    """Refuse rows with several labels, unless the options skip them."""
    several = [row for row in table.rows if len(row.labels) > 1]
    if several and options.several_labels != "skip":
        places = listed([row.place for row in several]).replace("'", "")
        classes = dict.fromkeys(label for row in table.rows for label in row.labels)
        raise InvalidInput(
            f"{places} {'have' if len(several) > 1 else 'has'} several labels, of "
            f"{listed([*classes])}, and an image has one class; leave such rows out with "
            "--several-labels skip, take each cell for one name with --several-labels keep, or "
            "correct the table that `coinfer check --sheet FILE` writes"
        )


class TableSource(Source):
    """Data that an importer has read. Only its images and its fingerprint come from elsewhere."""

    @property
    @abstractmethod
    def table(self) -> Table: ...

    @property
    def options(self) -> DataOptions:
        return split_spec(self.spec)[1]

    @cached_property
    def _usable(self) -> list[Row]:
        _check_one_label(self.table, self.options)
        return [row for row in self.table.rows if len(row.labels) == 1]

    @cached_property
    def rows(self) -> dict[Split, list[Row]]:
        test = "test" if any(row.split == "test" for row in self._usable) else "validation"
        kinds = zip(SPLITS, ("train", test), strict=True)
        return {split: [r for r in self._usable if r.split == kind] for split, kind in kinds}

    @cached_property
    def labels(self) -> tuple[str, ...]:
        given: Iterable[str] = (row.labels[0] for split in SPLITS for row in self.rows[split])
        return merge_labels([*self.table.classes, *given], self.spec)

    @cached_property
    def _targets(self) -> dict[Split, Integers]:
        positions = {label_key(label): position for position, label in enumerate(self.labels)}
        spellings = {row.labels[0] for rows in self.rows.values() for row in rows}
        known = {label: positions[label_key(label)] for label in spellings}
        return {s: np.array([known[r.labels[0]] for r in self.rows[s]], np.int64) for s in SPLITS}

    def targets(self, split: Split) -> Integers:
        return self._targets[split].copy()

    def group_names(self, split: Split) -> Sequence[str]:
        return [row.group for row in self.rows[split]]

    def sites(self, split: Split) -> Sequence[str] | None:
        sites = [row.site for row in self.rows[split]]
        return sites if any(sites) else None

    def importers(self) -> list[str]:
        return self.table.importers

    def columns(self) -> dict[str, dict[str, str]]:
        return self.table.columns

    def notes(self) -> list[str]:
        unused = len(self._usable) - sum(map(len, self.rows.values()))
        note = f"{unused} validation images are not used, as there is a test split"
        return self.table.notes + [note] * (unused > 0)

    def skipped(self, split: Split) -> list[Skipped]:
        _check_one_label(self.table, self.options)
        found = [
            (kind, Skipped(name, reason))
            for (kind, reason), names in self.table.skipped.items()
            for name in names
        ]
        found += [
            (row.split, Skipped(row.place, "a row with several labels"))
            for row in self.table.rows
            if len(row.labels) > 1
        ]
        return [each for kind, each in found if (kind == "train") == (split == "train")]
