"""Which columns of a sheet or a Parquet file give the findings."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from coinfer.core.findings import means_none
from coinfer.core.labels import column_key, label_key, listed
from coinfer.datasets.importers.columns import find_column, no_column, usual, whole_names
from coinfer.datasets.importers.finding_lists import read_lists
from coinfer.datasets.importers.finding_marks import (
    BLANK,
    NO,
    PREFIX,
    finding_of,
    mark_in,
    read_marks,
)
from coinfer.datasets.importers.findings import SLIPS, Statements
from coinfer.datasets.importers.marks import may_be_class
from coinfer.datasets.options import DataOptions
from coinfer.errors import InvalidInput

_LISTS = re.compile(r"(finding|label|findinglabel|tag|choice)s?|classes|diagnoses|categories")
"""Names of a column that holds the findings, whatever other columns there are."""
_FACTS = re.compile(
    r"sex|gender|(fe)?male|m|f|age|smok(er|ing)|pregnant|consent(ed)?|left|right|side|laterality"
    r"|frontal|lateral|ap|pa|view|position|portable|train(ing)?|test(ing)?|val|valid(ation)?|dev"
    r"|eval|split|k?fold|cv|hold|held|holdout|(in|ex)cluded?|keep|used?|skip|ignored?|checked"
    r"|review(ed|er)|verified|labell?ed|annotat(ed|or)|rater|reader|done|augmented|flipped"
    r"|duplicate|unnamed|visit|follow|followup|frame|slice|version|weight|width|height|channels?"
    r"|notes?|comments?|remarks?|site|group"
)
_FILLERS = {"is", "in", "for", "has", "patient", "image", "eye", "set", "flag", "out", "up", "data"}
_COUNTERS = {"id", "idx", "index", "number", "num", "nr", "count", "total"}


class NoFindings(InvalidInput):
    """A table has no column of findings, which matters only if nothing else labels its images."""


def list_columns(names: Sequence[str]) -> list[str]:
    """Those that are named like a list of findings, as `labels` is, or `label 2`."""
    stems = {name: column_key(name).rstrip("0123456789") for name in whole_names(names)}
    known = {*usual("label", [*stems.values()]), *filter(_LISTS.fullmatch, stems.values())}
    return [name for name in stems if stems[name] in known]


def named_columns(names: Sequence[str], options: DataOptions) -> list[str]:
    """Those that `--label-column` asks for, as it spells them. A name may hold a comma."""
    wanted = options.label_column or ""
    if any(column_key(name) == column_key(wanted) for name in names):
        return [wanted]
    return [part.strip() for part in wanted.split(",") if part.strip()]


def _is_other_fact(name: str) -> bool:
    """Whether a column's name says that it is about the patient, the picture or the bookkeeping."""
    spaced = label_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    words = [word for word in re.findall(r"[^\W\d_]+", spaced) if word not in _FILLERS]
    if not words or words[-1] in _COUNTERS or words[0] in _COUNTERS - {"index"} or "#" in name:
        return True
    return (len(name) > 1 and all(map(_FACTS.fullmatch, words))) or any(
        usual(role, [name]) for role in ("file", "site", "group", "split")
    )


@dataclass(frozen=True)
class FindingColumns:
    columns: Mapping[str, Sequence[str]]
    """Those that have no other role."""
    sites: Sequence[str]
    splits: Sequence[str]
    options: DataOptions
    place: object
    are_all_findings: bool = False
    repeats_images: bool = False

    def read(self) -> Statements:
        said = self._named() if self.options.label_column else self._found()
        if not any(said.labels):
            raise NoFindings(f"every label in {self.place} is blank or not known; fill them in")
        return said

    @cached_property
    def _cells(self) -> dict[str, Counter[str | None]]:
        """How often each column has each mark, and under None anything else."""
        counts: dict[str, Counter[str | None]] = {name: Counter() for name in self.columns}
        for name, cells in self.columns.items():
            for cell, count in Counter(cells).items():
                counts[name][mark_in(cell)] += count
        return counts

    def _filled(self, name: str) -> int:
        return self._cells[name].total() - self._cells[name][BLANK]

    def _holds_marks(self, name: str) -> bool:
        """A stray cell, such as a total, counts as not known."""
        strays = self._cells[name][None]
        return strays <= max(1, SLIPS * len(self.sites)) and 3 * strays <= self._filled(name)

    @cached_property
    def _marks(self) -> list[str]:
        """The columns of marks that may be findings."""
        if declared := [name for name in self.columns if name.lower().startswith(PREFIX.strip())]:
            return declared
        names = [name for name in self.columns if self._holds_marks(name)]
        if self.are_all_findings:
            return names
        labels = {name for name in names if usual("label", [name]) and not may_be_class(name)}
        return [name for name in names if name not in labels and not _is_other_fact(name)]

    def _named(self) -> Statements:
        names = [*self.columns]
        chosen = []
        for wanted in named_columns(names, self.options):
            found = [n for n in names if column_key(wanted) in map(column_key, (n, finding_of(n)))]
            if not found:
                raise NoFindings(str(no_column("label", names, self.place, wanted)))
            chosen.append(wanted if wanted in found else found[0])
        chosen = list(dict.fromkeys(chosen))
        others = [name for name in chosen if not self._holds_marks(name)]
        if not others:
            return self._of_marks(chosen)
        if any(self._filled(name) for name in chosen if name not in others):
            raise InvalidInput(self._stray(others[0]) + "; correct it, or leave that column out")
        return self._of_lists(chosen)

    def _found(self) -> Statements:
        names = [*self.columns]
        marks = [name for name in self._marks if self._filled(name)]
        lists = list_columns([n for n in names if n not in self._marks and self._filled(n)])
        # Beside a blank `labels`, a column such as `type` is about something else.
        if any(_LISTS.fullmatch(column_key(name)) for name in names):
            lists = [name for name in lists if name in list_columns(names)]
        texts = [name for name in lists if not self._holds_marks(name)]
        if self.repeats_images and texts:
            self._refuse_values(texts[0])
        if marks and (not texts or self._outweigh(marks, texts)):
            said = self._of_marks(self._marks)
            said.notes += self._left_out()
            return said
        if not lists and (blank := list_columns(names)):
            raise NoFindings(f"every {blank[0]!r} in {self.place} is blank; fill them in")
        if not lists:
            lack = str(no_column("label", names, self.place))
            raise NoFindings(". Also, ".join([lack, *self._left_out()[:1]]))
        column = find_column(
            "label", names, self.options, self.place, texts or lists, lambda n: (*self.columns[n],)
        )
        said = self._of_lists([column or lists[0]])
        if marks:
            said.notes.append(
                f"the findings of {self.place} are those in {column!r}, and not the columns "
                f"{listed(marks)}; --label-column chooses others"
            )
        return said

    def _outweigh(self, marks: list[str], lists: list[str]) -> bool:
        """Whether the columns of marks hold the findings, although there are lists too."""
        if marks[0] != finding_of(marks[0]):
            return True
        cells = {cell for name in lists for cell in self.columns[name]}
        named = {column_key(part) for cell in cells for part in re.split("[|;,]", cell)}
        named = {key for key in named if key and not means_none(key)}
        if named and named <= set(map(column_key, marks)):
            return True
        if len(marks) > 1 and not any(_LISTS.fullmatch(column_key(name)) for name in lists):
            raise InvalidInput(
                f"the findings of {self.place} may be in {lists[0]!r} or in the columns "
                f"{listed(marks)}; give --label-column that one, or those with commas between them"
            )
        return False

    def _refuse_values(self, column: str) -> None:
        """A row may name a finding only to say that its image lacks it."""
        for name in self.columns:
            if self._holds_marks(name) and self._cells[name][NO] and not _is_other_fact(name):
                raise InvalidInput(
                    f"{self.place} has several rows for an image, and {name!r} may say whether it "
                    f"has the finding in {column!r}; if so, remove the rows where it does not, and "
                    f"then give --label-column {column!r}"
                )

    def _left_out(self) -> list[str]:
        """Notes on the columns that look like findings, and are not read as such."""
        rest = [name for name in self.columns if name not in self._marks and self._filled(name)]
        notes = [
            f"{self._stray(name)}, so it is not read as a finding"
            for name in rest
            if not self._holds_marks(name) and not _is_other_fact(name)
            if 2 * self._cells[name][None] <= self._filled(name) or self._is_two_valued(name)
        ]
        if facts := list(filter(self._holds_marks, rest)):
            notes.append(
                f"{listed(facts)} in {self.place} is not read as a finding; if it is one, name "
                "all findings in --label-column, with commas between them"
            )
        return notes

    def _is_two_valued(self, name: str) -> bool:
        """As with `ja` and `nein`, and perhaps a third word for not known."""
        return 2 <= len(set(self.columns[name]) - {""}) <= min(3, self._filled(name) - 1)

    def _stray(self, name: str) -> str:
        cell = next(cell for cell in self.columns[name] if mark_in(cell) is None)
        return f"the column {name!r} of {self.place} has {cell[:40]!r}, which is not 1, 0 or -1"

    def _of_marks(self, chosen: list[str]) -> Statements:
        columns = {name: self.columns[name] for name in (*chosen, *self._marks)}
        said = read_marks(columns, chosen, self.sites, self.splits, self.place)
        strays = (name for name in chosen if self._cells[name][None])
        said.notes += [f"{self._stray(name)}, and counts as not known" for name in strays]
        return said

    def _of_lists(self, chosen: list[str]) -> Statements:
        columns = {name: self.columns[name] for name in chosen}
        return read_lists(columns, self.splits, self.options, self.place)
