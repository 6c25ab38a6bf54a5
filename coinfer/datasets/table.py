"""The one table that every importer gives: each image's file, labels, group, site and split."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from coinfer.core.findings import NOT_KNOWN
from coinfer.core.labels import listed
from coinfer.datasets.options import DataOptions
from coinfer.errors import InvalidInput

SEPARATOR = "|"
"""Between the labels of one image, in a sheet that coinfer writes."""


@dataclass(frozen=True, slots=True)
class Row:
    file: Path
    labels: tuple[str, ...]
    """Its class, or the findings that it has. Empty for an image that nobody has labelled."""
    split: str = "train"
    """Or `test` or `validation`."""
    site: str = ""
    group: str = ""
    place: str = ""
    """Where its labels are written, such as `labels.csv row 4`."""
    member: int = 0
    """Its position in a file that holds many images."""
    has_no_finding: bool = False
    """In multi-label data: it has been labelled, and no finding is known to be present."""
    unknown: tuple[str, ...] = ()
    """In multi-label data: the findings that are neither present nor absent."""
    findings: tuple[str, ...] = ()
    """In multi-label data: all that it has a mark for, whether present, absent or unknown."""
    is_presumed: bool = False
    """In data of parts: it counts as good, as nothing beside it has a label."""
    frame: int = 0
    """Where its image has several. Only a source's rows tell them apart, and no table's."""

    @property
    def marks(self) -> list[int]:
        """For each of `findings`: 1, 0 or `NOT_KNOWN`."""
        marks = dict.fromkeys(self.unknown, NOT_KNOWN) | dict.fromkeys(self.labels, 1)
        return [marks.get(name, 0) for name in self.findings]

    @property
    def label(self) -> str:
        """All that is known of it, as the text that a fingerprint covers."""
        marks = zip(self.findings, self.marks, strict=True)
        return SEPARATOR.join([f"{name}={mark}" for name, mark in marks] or self.labels)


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
    masks: dict[Path, list[Path]] = field(default_factory=dict)
    """In data of parts: the mask files of each image file that has some."""

    def skip(self, name: object, reason: str, split: str = "train") -> None:
        self.skipped[split, reason].append(str(name))

    @property
    def labelled(self) -> list[Row]:
        return [row for row in self.rows if row.labels or row.has_no_finding]


def check_one_label(table: Table, options: DataOptions) -> None:
    """Refuse rows with several labels, unless the options skip them."""
    several = [row for row in table.rows if len(row.labels) > 1]
    if several and options.several_labels != "skip":
        places = listed([row.place for row in several]).replace("'", "")
        classes = dict.fromkeys(label for row in table.rows for label in row.labels)
        raise InvalidInput(
            f"{places} {'have' if len(several) > 1 else 'has'} several labels, of "
            f"{listed([*classes])}, and an image has one class; read them as findings with "
            "--kind multi-label, leave such rows out with --several-labels skip, take each cell "
            "for one name with --several-labels keep, or correct the table that "
            "`coinfer check --sheet FILE` writes"
        )
