"""Sorting the images that someone asks about into cases. They need no labels.

A case is a group of a sheet or of Parquet files, or else a DICOM study, or else one file. Its id
is the caller's own, and must never reach a log.
"""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coinfer.core.labels import column_key, listed
from coinfer.core.packages import missing_package
from coinfer.datasets.catalog import image_folder
from coinfer.datasets.frames import header_at, header_in
from coinfer.datasets.importers.cells import cell_value
from coinfer.datasets.importers.columns import no_column, usual
from coinfer.datasets.importers.finder import Finder
from coinfer.datasets.importers.marks import patients_in
from coinfer.datasets.importers.parquet import holds_images, own_column, reading, unlabelled_rows
from coinfer.datasets.importers.sheet_files import SHEET_SUFFIXES, Sheet, find_sheets, read_sheets
from coinfer.datasets.importers.sheet_rows import NoImages, RowReader
from coinfer.datasets.options import NO_COLUMN, DataOptions
from coinfer.datasets.parquet import files_in
from coinfer.datasets.read_ahead import NamedImage, ReadAhead
from coinfer.datasets.source import some
from coinfer.datasets.table import Row
from coinfer.errors import BadImage, InvalidInput
from coinfer.images.files import is_image, visible_files

log = logging.getLogger(__name__)

_PARQUET = ".parquet"
_CASE_COLUMN = (
    *("patient", "case", "study", "studyinstance", "accession", "exam", "visit"),
    *("part", "serial", "lot", "batch"),
)
_ID_ENDINGS = ("", "s", "id", "uid", "no", "nr", "number")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|count):?", re.IGNORECASE)
_OF_ANSWERS = {"case", "familiarity", "answered"}
"""Columns of what `coinfer predict --cases` writes, which names one image of each case."""


@dataclass(frozen=True)
class Case:
    names: list[str]
    images: Iterable[Path | NamedImage]
    """They are read when their turn comes, and once."""


@dataclass(frozen=True)
class _Listed:
    """An image with the id that a table gives it."""

    name: str
    image: Path | NamedImage | int
    """A number is a position among the rows of Parquet files."""
    group: str = ""


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (*SHEET_SUFFIXES, _PARQUET) and not path.is_dir()


def find_cases(
    paths: Sequence[Path], options: DataOptions, progress: Callable[[float], None] = lambda _: None
) -> dict[str, Case]:
    """The cases in files, folders, sheets and Parquet files, by id, as they first come."""
    unread = {f"{role}_column": NO_COLUMN for role in ("label", "split", "site")}
    listing = _Listing(options.model_copy(update=unread))
    try:
        for path in paths:
            listing.add(path.expanduser())
    except ModuleNotFoundError as error:
        raise missing_package(error) from error
    cases: dict[str, dict[object, _Listed]] = {}
    alone, entries = [], listing.entries()
    for done, each in enumerate(entries, 1):
        case = each.group
        if not case and isinstance(each.image, Path):
            case = header_at(each.image).case(each.name)
        alone += [each.name] * (not case)
        cases.setdefault(case or each.name, {}).setdefault(_identity(each), each)
        progress(done / len(entries))
    listing.check(has_cases=len(alone) < len(entries))
    if alone:
        log.warning("no group or DICOM study, so each is a case by itself: %s", some(alone))
    return listing.opened({case: [*own.values()] for case, own in cases.items()})


def _identity(each: _Listed) -> object:
    return os.path.realpath(each.image) if isinstance(each.image, Path) else each.image


def _case_columns(names: Sequence[str]) -> list[str]:
    """Those that could tell a case, the group's first, as training and calibration go by that."""
    keys = [start + ending for start in _CASE_COLUMN for ending in _ID_ENDINGS]
    others = [name for key in keys for name in names if column_key(name) == key]
    return list(dict.fromkeys([*usual("group", names), *others]))


@dataclass
class _Listing:
    options: DataOptions
    _listed: list[_Listed] = field(default_factory=list)
    _loose: list[Path] = field(default_factory=list)
    _rows: list[Row] = field(default_factory=list)
    """Of Parquet files."""
    _read: set[Path] = field(default_factory=set)
    _tables: dict[str, Path] = field(default_factory=dict)
    """The first that has each id."""
    _notes: dict[str, None] = field(default_factory=dict)
    _lack: InvalidInput | None = None
    """That of a table which was meant to give the cases, and has no column for them."""

    def add(self, path: Path) -> None:
        if path.is_dir():
            self._add_folder(path)
        elif not is_table(path):
            self._loose.append(path)
        elif not path.is_file():
            raise InvalidInput(f"there is no sheet {str(path)!r}; check the path")
        elif path.suffix.lower() == _PARQUET:
            self._add_parquet(path)
        elif refusal := self._add_sheet(path, path.parent, is_given=True):
            raise refusal

    def entries(self) -> list[_Listed]:
        """An image that a sheet names is in that row's case alone."""
        named = set(map(_identity, self._listed))
        loose = (_Listed(str(path), path) for path in self._loose)
        return self._listed + [each for each in loose if _identity(each) not in named]

    def check(self, has_cases: bool) -> None:
        """Refuse a column that was asked for, or needed, and is nowhere."""
        is_wanted = self.options.group_column not in (None, NO_COLUMN)
        if self._lack and not self._tables and (is_wanted or not has_cases):
            raise self._lack
        if is_wanted and not self._tables:
            raise InvalidInput("no sheet gives these images that --group-column; name the sheet")
        for note in self._notes:
            log.warning("%s", note)

    def opened(self, cases: dict[str, list[_Listed]]) -> dict[str, Case]:
        rows = (each.image for own in cases.values() for each in own)
        parquet = ReadAhead(
            lambda indices: files_in((self._rows[index] for index in indices), self.options),
            (row for row in rows if isinstance(row, int)),
        )

        def images(own: list[_Listed]) -> Iterator[Path | NamedImage]:
            for image in (each.image for each in own):
                yield from parquet.images([image]) if isinstance(image, int) else [image]

        return {case: Case([each.name for each in own], images(own)) for case, own in cases.items()}

    def _add_folder(self, folder: Path) -> None:
        files = {path: is_image(path) for path in visible_files(folder)}
        self._loose += filter(files.get, files)
        for path in files:
            is_parquet = path.suffix.lower() == _PARQUET
            if is_parquet and (not any(files.values()) or holds_images(path, self.options)):
                self._add_parquet(path)
        if self.options.group_column != NO_COLUMN:
            for path in find_sheets(folder, [*files]):
                self._add_found_sheet(path, folder)
        if others := [str(p) for p in files if not files[p] and p.resolve() not in self._read]:
            self._notes[f"skipped {some(others)}: not an image"] = None

    def _add_found_sheet(self, path: Path, folder: Path) -> None:
        """One that cannot be read may have the cases, so it is not passed over."""
        try:
            if refusal := self._add_sheet(path, folder, is_given=False):
                self._notes[f"{str(path)!r} is not used: {refusal}"] = None
        except (InvalidInput, ModuleNotFoundError) as error:
            cause = error if isinstance(error, InvalidInput) else missing_package(error)
            raise InvalidInput(
                f"{cause}. To leave {path.name!r} unread, give --group-column {NO_COLUMN}"
            ) from error

    def _is_new(self, table: Path) -> bool:
        is_new = table.resolve() not in self._read
        self._read.add(table.resolve())
        return is_new

    def _options_for(self, names: Sequence[str], place: object, is_given: bool) -> DataOptions:
        """With a table's column of cases, or none, wherever the importers would not find that."""
        wanted, columns = self.options.group_column, _case_columns(names)
        if wanted == NO_COLUMN or (wanted and column_key(wanted) in map(column_key, names)):
            return self.options
        if wanted or not columns:
            lack = no_column("group", names, place, wanted or "")
            if wanted and is_given:
                raise lack
            self._lack = self._lack or (lack if wanted or is_given else None)
            return self.options.model_copy(update={"group_column": NO_COLUMN})
        if len(columns) > 1:
            note = f"each {columns[0]!r} is a case; --group-column can choose {listed(columns[1:])}"
            self._notes[note] = None
        if usual("group", names):
            return self.options
        return self.options.model_copy(update={"group_column": columns[0]})

    def _add_parquet(self, path: Path) -> None:
        if not self._is_new(path):
            return
        with reading(path) as file:
            own_column("file", path, file, self.options)
            names = file.schema_arrow.names
            rows, _ = unlabelled_rows(path, file, "train", self._options_for(names, path, True))
            if patient := _patient_column(names):
                options = self.options.model_copy(update={"group_column": patient})
                patients = [row.group for row in unlabelled_rows(path, file, "train", options)[0]]
                _check_patients([row.group for row in rows], patients, path)
        self._add_ids([row.group for row in rows], path)
        ungrouped = files_in((row for row in rows if not row.group), self.options)
        headers = iter([header_in(data) for _, data in ungrouped])
        for position, row in enumerate(rows, len(self._rows)):
            name = f"{path} row {row.member}"
            self._listed.append(_Listed(name, position, row.group or next(headers).case(name)))
        self._rows += rows

    def _add_sheet(self, path: Path, folder: Path, is_given: bool) -> NoImages | None:
        """Gives the reason if it names no image. One that only lies in a folder may be about
        anything, and counts only if it has the cases."""
        if not self._is_new(path):
            return None
        folder = folder.resolve()
        finder = Finder(image_folder(folder, self.options.image_folder or "."))
        refusals, sheets = [], read_sheets(path.parent.resolve() / path.name)
        for sheet in sheets:
            if not is_given and sheet.columns.keys() >= _OF_ANSWERS:
                continue
            try:
                self._add_rows(sheet, finder, is_given, is_relative=not path.is_absolute())
            except NoImages as error:
                if is_given or _case_columns([*sheet.columns]):
                    refusals.append(error)
        return refusals[0] if sheets and len(refusals) == len(sheets) else None

    def _add_rows(self, sheet: Sheet, finder: Finder, is_given: bool, is_relative: bool) -> None:
        plain = self.options.model_copy(update={"group_column": NO_COLUMN})
        # What names no image is no reason to speak of its columns.
        files = RowReader(finder, plain, {}).read(sheet).files
        options = self._options_for([*sheet.columns], sheet, is_given)
        if column := RowReader(finder, options, {}).read(sheet).roles.get("group"):
            groups = [cell if cell_value(cell) else "" for cell in sheet.columns[column]]
        else:
            groups = [""] * len(files) if self.options.group_column else patients_in(files)
        if not (is_given or any(groups)):
            return
        if patient := _patient_column([*sheet.columns]):
            _check_patients(groups, list(map(cell_value, sheet.columns[patient])), sheet)
        self._add_ids(groups, sheet.path)
        for number, name, group in zip(sheet.numbers, files, groups, strict=True):
            if len(found := finder.find(name, sheet.path.parent)) == 1:
                path = Path(os.path.relpath(found[0])) if is_relative else found[0]
                self._listed.append(_Listed(str(path), path, group))
            elif (name or group) and not _TOTAL.fullmatch(name or group):
                place = f"{name} ({sheet.place(number)})".strip()
                self._listed.append(_Listed(place, _missing(place, len(found)), group))

    def _add_ids(self, ids: Iterable[str], table: Path) -> None:
        firsts = {self._tables.setdefault(each, table) for each in ids if each}
        for other in sorted(firsts - {table}):
            note = f"{str(other)!r} and {str(table)!r} share ids, and each of those is one case"
            self._notes[note] = None


def _missing(name: str, found: int) -> NamedImage:
    """A row with no file fails its case, which would otherwise be answered without it."""

    def read() -> bytes:
        cause = "several files fit; add its folder" if found else "no such image; correct the row"
        raise BadImage(f"{cause}, or give --image-folder")

    return NamedImage(name, read)


def _patient_column(names: Sequence[str]) -> str | None:
    """The first of those that the importers put before any other group."""
    return next((name for name in names if "group" not in usual("group", [name, "group"])), None)


def _check_patients(ids: Sequence[str], patients: Sequence[str], place: object) -> None:
    """Studies are often numbered from 1 for each patient."""
    owners: dict[str, str] = {}
    for case, patient in zip(ids, patients, strict=True):
        if case and patient and owners.setdefault(case, patient) != patient:
            raise InvalidInput(
                f"--group-column would put several patients of {place} into one case; "
                "choose a column whose ids are not used twice"
            )
