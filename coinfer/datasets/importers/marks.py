"""A column of 0 and 1 for each class, as from Roboflow, ISIC and CheXpert."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from coinfer.core.labels import column_key, label_key, listed, tidy_label
from coinfer.datasets.importers.cells import cell_value, is_unlabelled
from coinfer.datasets.importers.columns import usual
from coinfer.datasets.importers.sheet_files import Sheet
from coinfer.datasets.options import DataOptions
from coinfer.datasets.table import SEPARATOR
from coinfer.errors import InvalidInput

NAME = "a column for each class"
_MARKS = {"1": "1", "true": "1", "0": "0", "false": "0", "": "", "-1": "-1"}
_MAY_BE_CLASSES = ("defect", "finding", "pathology", "condition")
"""The usual names of a label's column that are also names of classes."""
ROBOFLOW = "_classes.csv"
_SLIPS = 0.02
"""So many rows, or one, may be unclear in a sheet that is meant to give each image one class."""
_PATIENT_FOLDER = re.compile(r"(?:^|[/\\])(patient\d+)[/\\]study\d+[/\\]")


class NotOneHot(InvalidInput):
    """The columns may be findings, of which an image has any number, or no classes at all."""


@dataclass(frozen=True)
class Marks:
    sheet: Sheet
    columns: dict[str, list[str]]
    """Each class's cells: 1, 0, blank for absent, or −1 for not known."""

    @classmethod
    def find(cls, sheet: Sheet, columns: Mapping[str, list[str]]) -> "Marks | None":
        """None if there are no such columns, or another one gives the label."""
        meanings = {name: _meanings(cells) for name, cells in columns.items()}
        marks = {name: cells for name, cells in meanings.items() if cells and any(cells)}
        is_roboflow = sheet.path.name == ROBOFLOW
        rows = zip(*marks.values(), strict=True)
        is_one_hot = len(marks) > 2 and all(row.count("1") == 1 for row in rows)
        for name in usual("label", [*columns]):
            if not (name in marks and (may_be_class(name) or is_roboflow or is_one_hot)):
                return None
        return cls(sheet, marks) if len(marks) > 1 or (marks and is_roboflow) else None

    def labels(self, options: DataOptions) -> tuple[list[tuple[str, ...]], dict[int, str]]:
        """Each row's labels, and the reason for each row that has none.

        Raises `NotOneHot` if too many rows do not have exactly one mark.
        """
        classes = [name for name in self.columns if not is_unlabelled(name)]
        labels, reasons, unclear = [], {}, []
        for row in range(len(self.sheet.numbers)):
            cells = {name: own[row] for name, own in self.columns.items()}
            own = tuple(tidy_label(name) for name in classes if cells[name] == "1")
            if "-1" in cells.values():
                own, reasons[row] = (), "a row with -1, or another mark that is not 0 or 1"
            elif not own:
                reasons[row] = "a row with no mark"
            is_unsorted = self.sheet.path.name == ROBOFLOW or "1" in cells.values()
            if len(own) > 1 or "-1" in cells.values() or not (own or is_unsorted):
                unclear.append(row)
            keeps = own and options.several_labels == "keep"
            labels.append((SEPARATOR.join(own),) if keeps else own)
        if options.several_labels or not unclear:
            return labels, reasons
        if len(unclear) > max(1, _SLIPS * len(labels)) or self.blank_is_absent:
            raise NotOneHot(self._refusal([self.sheet.numbers[row] for row in unclear]))
        for row in unclear:
            labels[row] = ()
            reasons.setdefault(row, "a row with several marks")
        return labels, reasons

    def _refusal(self, numbers: list[int]) -> str:
        rows = listed(list(map(str, numbers))).replace("'", "")
        return (
            f"{self.sheet} marks {listed([*self.columns])} with 0 and 1, and has several labels, "
            f"none or a -1 in row {rows}, but an image has one class; read them as findings with "
            "--kind multi-label, take one column as the label with --label-column, or leave such "
            "rows out with --several-labels skip"
        )

    @property
    def blank_is_absent(self) -> bool:
        """As in CheXpert, whose images may have any number of findings."""
        return "No Finding" in self.columns


def may_be_class(column: str) -> bool:
    return column_key(column).removesuffix("s") in _MAY_BE_CLASSES


def _meanings(cells: list[str]) -> list[str] | None:
    """None for a column of something else. A stray cell, such as a total, counts as not known."""
    known = {cell: _MARKS.get(_number(label_key(cell_value(cell)))) for cell in set(cells)}
    strays = sum(known[cell] is None for cell in cells)
    marks = sum(bool(known[cell]) for cell in cells)
    if strays > max(1, _SLIPS * len(cells)) or 2 * strays > marks:
        return None
    return ["-1" if (mark := known[cell]) is None else mark for cell in cells]


def _number(text: str) -> str:
    with suppress(ValueError):
        return f"{float(text):g}"
    return text


def patients_in(files: list[str]) -> list[str]:
    """CheXpert has no column for the patient, but a folder: `patient00012/study1/view1.jpg`."""
    return [found[1] if (found := _PATIENT_FOLDER.search(name)) else "" for name in files]
