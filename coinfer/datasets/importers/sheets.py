"""Labels from sheets: one given as `--data`, or all that a data folder holds."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from coinfer.core.kinds import ANOMALY, MULTI_LABEL
from coinfer.core.labels import column_key, label_key
from coinfer.datasets.importers.columns import usual
from coinfer.datasets.importers.finder import Finder
from coinfer.datasets.importers.findings import joined, united
from coinfer.datasets.importers.layout import split_of_name
from coinfer.datasets.importers.parts import IF_ALL_GOOD
from coinfer.datasets.importers.sheet_files import Sheet, read_sheets
from coinfer.datasets.importers.sheet_rows import NoImages, RowReader, SheetRows, is_about_images
from coinfer.datasets.options import NO_COLUMN, DataOptions
from coinfer.datasets.source import split_named_in
from coinfer.datasets.table import Row, Table
from coinfer.errors import InvalidInput
from coinfer.images.files import is_image, loose_images, visible_files


class SheetImporter:
    """Reads sheets into one table, and refuses one that is about these images but is of no use."""

    def __init__(
        self, root: Path, options: DataOptions, folder_labels: Mapping[Path, str] | None = None
    ) -> None:
        self._finder = Finder(root)
        self._options = options
        self._folder_labels = folder_labels or {}
        self._reader = RowReader(self._finder, options, self._folder_labels)
        self._rows: dict[Path, list[tuple[Row, bool]]] = defaultdict(list)
        """What each sheet says of a file, and whether it states the split."""
        self._named: set[Path] = set()
        self._passed_over: list[str] = []
        self._table = Table()
        self.gives_labels = False
        self.left_blank: set[Path] = set()
        """The files that a sheet of labels leaves unlabelled. Their folder must not label them."""
        self.obstacles: list[InvalidInput] = []
        """Why a sheet gave no labels. It matters if nothing else does."""

    def read(self, paths: Sequence[Path]) -> Table:
        sheets = [sheet for path in paths for sheet in self._sheets_in(path)]
        doubted = []
        for sheet, split in zip(sheets, _splits_named_by(sheets), strict=True):
            try:
                rows = self._reader.read(sheet)
            except NoImages as error:
                self._pass_over(sheet, split, error)
                continue
            trained = self._add(rows, split)
            if rows.doubt:
                self.obstacles.insert(0, rows.doubt)
                doubted.append((rows.doubt, trained))
        table = self._table
        table.sheets = list(paths)
        for path in sorted(self._rows, key=listing_order):
            table.rows += self._agreed(self._rows[path])
        labelled = {row.file for row in table.labelled}
        for doubt, trained in doubted:
            if trained and not trained & labelled:
                raise self._refusal(doubt)
        if not self.gives_labels and self._options.label_column != NO_COLUMN:
            table.notes += [f"{name} names no image, and is not used" for name in self._passed_over]
        return table

    def unlisted(self, whole_root: bool) -> Iterator[Path]:
        """Images that no row names: anywhere, or in the folders that rows point into."""
        if whole_root:
            paths = list(filter(is_image, visible_files(self._finder.root)))
        else:
            paths = [p for f in sorted({p.parent for p in self._named}) for p in loose_images(f)]
        return (path for path in paths if path not in self._named)

    def _refusal(self, error: InvalidInput) -> InvalidInput:
        if not self._folder_labels:
            is_of_parts = self._options.kind == ANOMALY
            return InvalidInput(f"{error}. {IF_ALL_GOOD}") if is_of_parts else error
        return InvalidInput(f"{error}. If the folders are the classes, give --label-column none")

    def _sheets_in(self, path: Path) -> list[Sheet]:
        try:
            return read_sheets(path)
        except InvalidInput as error:
            if self._options.label_column != NO_COLUMN:
                raise self._refusal(error) from error
            self._table.notes.append(str(error))
            return []

    def _pass_over(self, sheet: Sheet, split: str | None, error: NoImages) -> None:
        self.obstacles.append(error)
        if self._options.label_column == NO_COLUMN:
            return
        if column := self._column_of_folders(sheet):
            raise self._refusal(
                InvalidInput(
                    f"the column {column!r} of {sheet} names folders or groups, not classes; "
                    "give the sheet a row for each image, with its file"
                )
            )
        if not is_about_images(sheet):
            self._passed_over.append(str(sheet))
        elif split in ("test", "validation"):
            self._table.notes.append(str(error))
        else:
            raise self._refusal(error)

    def _column_of_folders(self, sheet: Sheet) -> str | None:
        """One that lists the folders as something else than classes, such as patients."""
        folders, names = set(map(_id_key, self._folder_labels.values())), list(sheet.columns)
        if folders and (groups := usual("group", names)) and usual("label", names):
            return groups[0]
        # A sheet with no header has its first row in the header's place.
        listed = {name: folders & set(map(_id_key, [name, *sheet.columns[name]])) for name in names}
        if any(2 * len(listed[name]) > len(folders) for name in usual("label", names)):
            return None
        for name in (name for name in names if len(listed[name]) >= min(2, len(folders)) > 0):
            others = {other: [*filter(None, sheet.columns[other])] for other in names}
            del others[name]
            repeats = any(len({other, *cells}) <= len(cells) for other, cells in others.items())
            has_labels = usual("label", [*others]) and names[0] != "file"
            if repeats or has_labels or usual("group", [name]) or column_key(name) == "id":
                return name
        return None

    def _add(self, rows: SheetRows, own_split: str | None) -> set[Path]:
        """Returns the training images that it names."""
        sheet, table, trained = rows.sheet, self._table, set[Path]()
        table.columns[str(sheet)] = rows.roles
        table.importers += [rows.importer] * (rows.importer not in table.importers)
        self.gives_labels |= rows.labels is not None
        said = rows.statements
        table.notes += said.notes if said else []
        found_rows: dict[Path, list[tuple[Row, bool]]] = defaultdict(list)
        for index, (number, name) in enumerate(zip(sheet.numbers, rows.files, strict=True)):
            place, labels = sheet.place(number), rows.labels[index] if rows.labels else ()
            stated = rows.splits[index] or own_split
            found = self._finder.find(name, sheet.path.parent, stated, "".join(labels[:1]))
            self._named.update(found)
            if len(found) != 1:
                several = "a row that fits several files; add its folder, or give --image-folder"
                reason = several if found else "a row with no file"
                table.skip(f"{name} ({place})", reason, stated or "train")
                continue
            split = stated or self._finder.split_of(found[0]) or "train"
            if rows.labels and not labels:
                reason = rows.reasons.get(index, "a row with a blank label")
                table.skip(f"{name} ({place})", reason, split)
                self.left_blank.add(found[0])
            row = Row(found[0], labels, split, rows.sites[index], rows.groups[index], place)
            if said:
                row = replace(row, unknown=said.unknown[index], findings=said.findings)
            found_rows[row.file].append((row, bool(stated)))
            if rows.masks and rows.masks[index]:
                self._add_masks(row, rows.masks[index], sheet.path.parent)
            trained.update(found if split == "train" else ())
        is_long = rows.has_a_row_for_each_finding
        for path, own in found_rows.items():
            if is_long and len(own) > 1:
                labels = united([row for row, _ in own]).labels
                own[:] = [(replace(row, labels=labels), stated) for row, stated in own]
            self._rows[path] += own
        return trained

    def _add_masks(self, row: Row, cell: str, base: Path) -> None:
        for name in filter(None, map(str.strip, re.split(r"[|;]", cell))):
            if mask := self._finder.find_mask(name, base, row.file):
                self._named.add(mask)
                self._table.masks.setdefault(row.file, []).append(mask)
            else:
                self._table.skip(f"{name} ({row.place})", "a mask with no file", row.split)

    def _agreed(self, said: list[tuple[Row, bool]]) -> list[Row]:
        """One row for a file that several name, or none if they contradict each other."""
        rows = [row for row, _ in said]
        labelled = [row for row in rows if row.labels] or rows
        placed = [row for row, states_split in said if states_split] or rows
        first = labelled[0]
        labels = [row.label for row in labelled]
        if self._options.kind == MULTI_LABEL and len(set(labels)) > 1 and (one := joined(labelled)):
            first, labels = one, []
        values = {
            "label": labels,
            "split": [row.split for row in placed],
            "site": [row.site for row in rows if row.site] or [""],
            "group": [row.group for row in rows if row.group] or [""],
        }
        for role, stated in values.items():
            if len(set(map(label_key, stated))) > 1:
                name = f"{rows[0].file} ({', '.join(row.place for row in rows[:4])})"
                self._table.skip(name, f"rows that contradict each other on its {role}")
                self.left_blank.add(rows[0].file)
                return []
        site, group = values["site"][0], values["group"][0]
        return [replace(first, split=placed[0].split, site=site, group=group)]


def _id_key(name: str) -> str:
    """A spreadsheet drops the zeros of the id 007."""
    return label_key(name).lstrip("0") or name[:1]


def listing_order(path: Path) -> list[tuple[str, str]]:
    """That of class folders, so that sorting a sheet's rows trains nothing again."""
    return [(unicodedata.normalize("NFC", part), part) for part in path.parts]


def _splits_named_by(sheets: Sequence[Sheet]) -> list[str | None]:
    """`test.csv` names a split. `blood test.csv` does only beside a sheet that says `train`."""
    names = [sheet.tab or sheet.path.stem for sheet in sheets]
    loosely = [split_named_in(name) for name in names]
    if "train" in loosely:
        return loosely
    return [
        split_of_name(n) or split_of_name(s.path.stem) for n, s in zip(names, sheets, strict=True)
    ]
