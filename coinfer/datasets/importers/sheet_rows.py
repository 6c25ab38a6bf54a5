"""One sheet's columns, read by their roles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coinfer.core.kinds import MULTI_LABEL
from coinfer.core.labels import column_key, label_key
from coinfer.datasets.importers import label_studio, marks
from coinfer.datasets.importers.cells import (
    cell_value,
    check_ids,
    holds_splits,
    label_values,
    split_cells,
    split_values,
)
from coinfer.datasets.importers.columns import (
    Role,
    find_column,
    mask_column,
    no_column,
    usual,
)
from coinfer.datasets.importers.finder import Finder
from coinfer.datasets.importers.finding_columns import FindingColumns, NoFindings, list_columns
from coinfer.datasets.importers.findings import Statements
from coinfer.datasets.importers.sheet_files import Sheet
from coinfer.datasets.options import NO_COLUMN, DataOptions
from coinfer.errors import InvalidInput
from coinfer.images.files import has_image_suffix

_SAMPLED_ROWS = 40
_ANY_ID = ("id", "idcode", "name")
"""Names of a column that may give the file, or number something else."""


class NoImages(InvalidInput):
    """A sheet names none of the images."""


@dataclass
class SheetRows:
    """Each list has a value for every row. A role that the sheet lacks is blank."""

    sheet: Sheet
    importer: str
    files: list[str]
    labels: list[tuple[str, ...]] | None = None
    """None if the sheet gives none."""
    statements: Statements | None = None
    """What it says beside `labels`, in multi-label data."""
    reasons: dict[int, str] = field(default_factory=dict)
    """Why a row has no label, unless that is blank."""
    doubt: InvalidInput | None = None
    """Why it gives no labels, if it may have been meant to."""
    roles: dict[str, str] = field(default_factory=dict)
    """The column that was read for each."""
    sites: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    masks: list[str] = field(default_factory=list)

    @property
    def has_a_row_for_each_finding(self) -> bool:
        """Whether an image's rows add up. In Label Studio, each is one person's whole list."""
        if not self.statements or self.statements.findings or self.importer == label_studio.NAME:
            return False
        return all(len(labels) < 2 for labels in self.statements.labels)


@dataclass(frozen=True)
class RowReader:
    finder: Finder
    options: DataOptions
    folder_labels: Mapping[Path, str]
    """Of the class folders beside the sheets, if there are any."""

    def read(self, sheet: Sheet) -> SheetRows:
        importer = "sheet"
        if label_studio.fits(sheet):
            sheet, importer = label_studio.as_plain_sheet(sheet), label_studio.NAME
        files = self._file_column(sheet)
        if self._numbers_classes(sheet, files):
            raise NoImages(f"{sheet} lists the classes, and no image")
        if sheet.overlong:
            raise InvalidInput(
                f"row {sheet.overlong[0]} of {sheet} has more cells than its header; "
                "put quotes around a cell that holds the separator"
            )
        rows = SheetRows(sheet, importer, sheet.columns[files], roles={"file": files})
        _check_quotes(sheet, rows.files)
        blank = [""] * len(rows.files)
        rows.sites = list(map(cell_value, self._take("site", rows) or blank))
        rows.groups = list(map(cell_value, self._take("group", rows) or blank))
        check_ids(rows.groups, sheet)
        rows.splits = self._splits(rows) or blank
        if masks := mask_column([*sheet.columns], self.options):
            rows.masks, rows.roles["mask"] = list(map(cell_value, sheet.columns[masks])), masks
        if self.options.label_column != NO_COLUMN:
            (self._add_findings if self.options.kind == MULTI_LABEL else self._add_labels)(rows)
        return rows

    def _file_column(self, sheet: Sheet) -> str:
        """A column counts only if it names images that are there."""
        step = max(1, len(sheet.numbers) // _SAMPLED_ROWS)

        def found(name: str, step: int = step) -> tuple[tuple[Path, ...], ...]:
            cells = sheet.columns[name][::step]
            return tuple(tuple(self.finder.find(cell, sheet.path.parent)) for cell in cells)

        masks = mask_column([*sheet.columns], self.options)
        names = [name for name in sheet.columns if name != masks]
        like_files = [name for name in names if any(map(has_image_suffix, sheet.columns[name]))]
        if wanted := self.options.file_column:
            try:
                known = [find_column("file", names, self.options, sheet) or wanted]
            except InvalidInput as error:
                raise NoImages(str(error)) from error
        else:
            known = usual("file", names)
            # A row's number may fit the files 1.png, 2.png, … by chance.
            known = [n for n in known if n in like_files or not (like_files and _is_any_id(n))]
            known = known or like_files
        fitting = [name for name in known if name in names and any(found(name))]
        fitting = fitting or [name for name in known if name in names and any(found(name, 1))]
        if not fitting and not wanted:
            fitting = [name for name in like_files if any(found(name))]
        if fitting:
            fitting = [name for name in fitting if name in like_files] or fitting
            return find_column("file", names, self.options, sheet, fitting, found) or fitting[0]
        if not sheet.numbers:
            raise NoImages(f"{sheet} has no rows; list each image's file and label in it")
        if not known or known[0] not in names:
            raise NoImages(str(no_column("file", names, sheet)))
        raise NoImages(
            f"the column {known[0]!r} of {sheet} names no image in {str(self.finder.root)!r}; "
            "give their folder as --image-folder, or another column as --file-column"
        )

    def _numbers_classes(self, sheet: Sheet, files: str) -> bool:
        """Whether it has one row for each class folder, under ids that fit files only by chance."""
        folders = sorted(set(map(label_key, self.folder_labels.values())))
        lists = (sorted(map(label_key, sheet.columns[n])) for n in usual("label", [*sheet.columns]))
        is_short = len(sheet.numbers) < len(self.folder_labels)
        return column_key(files) == "id" and is_short and folders in lists

    def _take(
        self, role: Role, rows: SheetRows, candidates: Sequence[str] | None = None
    ) -> list[str] | None:
        """The cells of the column that has this role, if there is one."""
        columns = _unread(rows) if role == "label" else rows.sheet.columns
        names = [name for name in columns if name != rows.roles["file"]]
        if candidates is None:
            # `--label-column group` leaves no group.
            wanted = column_key(self.options.label_column or "")
            candidates = [name for name in usual(role, names) if column_key(name) != wanted]
        name = find_column(
            role, names, self.options, rows.sheet, candidates, lambda each: (*columns[each],)
        )
        if name is None:
            return None
        rows.roles[role] = name
        return columns[name]

    def _splits(self, rows: SheetRows) -> list[str] | None:
        sheet = rows.sheet
        candidates = [
            n for n in usual("split", [*sheet.columns]) if holds_splits(n, sheet.columns[n])
        ]
        return split_values(self._take("split", rows, candidates) or (), sheet.numbers, sheet)

    def _add_findings(self, rows: SheetRows) -> None:
        sheet, columns = rows.sheet, _unread(rows)
        if "group" not in rows.roles and self.options.group_column != NO_COLUMN:
            rows.groups = marks.patients_in(rows.files)
        files = list(filter(None, rows.files))
        reader = FindingColumns(
            columns,
            rows.sites,
            rows.splits,
            self.options,
            sheet,
            are_all_findings=sheet.path.name == marks.ROBOFLOW,
            repeats_images=len(set(files)) < len(files),
        )
        try:
            rows.statements = said = reader.read()
        except NoFindings as error:
            if (
                self.options.label_column
                or list_columns([*columns])
                or any(map(any, columns.values()))
            ):
                rows.doubt = error
            return
        rows.labels, rows.roles["label"] = said.labels, ", ".join(said.columns)
        if said.findings:
            rows.importer = "a column for each finding"
        else:
            for name in said.columns:
                _check_quotes(sheet, columns[name])

    def _add_labels(self, rows: SheetRows) -> None:
        sheet, columns = rows.sheet, _unread(rows)
        marked = marks.Marks.find(sheet, columns)
        if marked and "group" not in rows.roles and self.options.group_column != NO_COLUMN:
            rows.groups = marks.patients_in(rows.files)
        if marked and not self.options.label_column:
            try:
                rows.labels, rows.reasons = marked.labels(self.options)
                rows.importer, rows.roles["label"] = marks.NAME, ", ".join(marked.columns)
            except marks.NotOneHot as error:
                rows.doubt = error
            return
        candidates = self._like_folders(rows, usual("label", [*columns]))
        try:
            cells = self._take("label", rows, candidates)
        except InvalidInput as error:
            if not self.options.label_column:
                raise
            rows.doubt = error
            return
        if cells is None:
            if any(map(any, columns.values())):
                rows.doubt = no_column("label", [*columns], sheet)
            return
        if marked and marked.blank_is_absent and rows.roles["label"] in marked.columns:
            cells = [cell or "0" for cell in cells]
        _check_quotes(sheet, cells)
        if not any(values := label_values(cells, sheet)):
            rows.doubt = InvalidInput(f"every label in {sheet} is blank; fill them in")
            return
        unknown = (row for row, cell in enumerate(cells) if cell_value(cell) == "-1")
        rows.reasons = dict.fromkeys(unknown, "a row with the label -1, for not known")
        parts = split_cells(values, self.options)
        folders = set(map(label_key, self.folder_labels.values()))
        rows.labels = [(v,) if label_key(v) in folders else parts[v] for v in values]

    def _like_folders(self, rows: SheetRows, names: list[str]) -> list[str]:
        """Those of these columns that say the same as the class folders, or else all."""
        if len(names) < 2 or not self.folder_labels:
            return names
        paths = (self.finder.find(name, rows.sheet.path.parent) for name in rows.files)
        folders = [label_key(self.folder_labels.get(p[0], "")) if p else "" for p in paths]
        return [n for n in names if [*map(label_key, rows.sheet.columns[n])] == folders] or names


def _unread(rows: SheetRows) -> dict[str, list[str]]:
    return {n: cells for n, cells in rows.sheet.columns.items() if n not in rows.roles.values()}


def _is_any_id(name: str) -> bool:
    return column_key(name).removesuffix("s") in _ANY_ID


def _check_quotes(sheet: Sheet, cells: list[str]) -> None:
    for number, cell in zip(sheet.numbers, cells, strict=True):
        if "\n" in cell:
            raise InvalidInput(
                f"row {number} of {sheet} runs over lines; close its quote, or give it one label"
            )


def is_about_images(sheet: Sheet) -> bool:
    """Whether a sheet that names no image was meant to, unlike a list of classes or of people."""
    names = list(sheet.columns)
    files = usual("file", names)
    if not all(map(_is_any_id, files)):
        return True
    if any(has_image_suffix(cell) for cells in sheet.columns.values() for cell in cells):
        return True
    ids = [name for name in files if column_key(name) != "name"]
    has_labels = usual("label", names) or marks.Marks.find(sheet, sheet.columns)
    # A list of classes may number them, and then has a row for each and no more.
    is_list = any(len(set(sheet.columns[n])) == len(sheet.numbers) for n in usual("label", names))
    return bool(ids and has_labels and not is_list)
