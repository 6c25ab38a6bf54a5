"""Good and bad parts, for the kind `anomaly`. Folders at any depth may say which is which."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from coinfer.core.kinds import GOOD
from coinfer.core.labels import label_key, tidy_label
from coinfer.datasets.importers.cells import is_unlabelled
from coinfer.datasets.importers.class_folders import images_among, refuse_categories
from coinfer.datasets.importers.file_names import class_in
from coinfer.datasets.importers.layout import is_container, split_of_name
from coinfer.datasets.importers.masks import Masks
from coinfer.datasets.options import NO_COLUMN
from coinfer.datasets.source import some
from coinfer.datasets.table import Row, Table
from coinfer.datasets.verdicts import says_bad, says_good
from coinfer.errors import InvalidInput
from coinfer.images.files import subfolders, visible_files

IF_ALL_GOOD = f"If all are good parts, give --label-column {NO_COLUMN}"
_YEAR = r"(19|20)\d\d"
_DATE = re.compile(
    rf"(?<![^/])({_YEAR}([-_./ ]?\d\d?){{1,2}}|(\d\d?[-_. ]){{2}}{_YEAR})([-_ T][\d_.:-]+)?(?![^/])"
)
_SERIES = re.compile(
    r"(cam|camera|line|station|machine|shift|lot|batch|run|day|week)([ _.-]?\d+|[ _.-][a-z])"
    r"|cam(era)?[ _.-]\w+|\w+[ _.-]cam(era)?|(mon|tues|wednes|thurs|fri|satur|sun)day"
)


def import_part_folders(folder: Path, normal: str | None) -> Table:
    """A row for each image. It has a label only if one of its folders gives it."""
    products = [path for path in subfolders(folder) if (path / "train" / GOOD).is_dir()]
    if len(products) > 1:
        refuse_categories(products[0])
    table = Table(["folders of parts"])
    for path in images_among(visible_files(folder), Masks(folder), table, "train"):
        names = (name for name in path.parent.relative_to(folder).parts)
        splits = (split_of_name(name) for name in names if not says_good(name, normal))
        table.rows.append(Row(path, (), next(filter(None, splits), "train")))
    if not table.rows:
        raise InvalidInput(f"the data folder {str(folder)!r} has no images; put good parts in it")
    table.rows = _labelled_by_folder(table.rows, folder, normal)
    return table


def _labelled_by_folder(rows: list[Row], top: Path, normal: str | None) -> list[Row]:
    folders = {row.file.parent.relative_to(top) for row in rows}
    above_good = {
        above
        for folder in folders
        for own in (folder, *folder.parents)
        if says_good(own.name, normal)
        for above in own.parents
    }
    labels = {top / folder: _label(folder, above_good, normal) for folder in folders}
    if _is_of_bad_parts(top, normal) and not above_good:
        labels = {folder: own or (top.name,) for folder, own in labels.items()}
    return [replace(row, labels=labels[row.file.parent]) for row in rows]


def _label(folder: Path, above_good: set[Path], normal: str | None) -> tuple[str, ...]:
    """A folder that holds the good ones is a product or a camera, and no class."""
    holder = next((path for path in (folder, *folder.parents) if path in above_good), Path())
    inner = _DATE.sub("", folder.relative_to(holder).as_posix())
    classes = [name for name in Path(inner.strip("/")).parts if not _only_groups(name)]
    bad = [name for name in folder.parts if says_bad(name, normal)]
    good = [name for name in folder.parts if says_good(name, normal)]
    # `anomaly/train/good` is good, and `good/rejected` is not.
    if good:
        bad = [name for name in bad if folder.parts.index(name) > folder.parts.index(good[0])]
    return tuple(map(tidy_label, (bad or good or classes)[:1]))


def _only_groups(name: str) -> bool:
    is_series = bool(_SERIES.fullmatch(label_key(name)))
    return is_series or is_container(name) or is_unlabelled(name) or bool(split_of_name(name))


def _is_of_bad_parts(folder: Path, normal: str | None) -> bool:
    """As `parts/bad` is, and MVTec's `test/crack`."""
    is_a_test_class = folder.parent.name == "test" and (folder.parent / GOOD).is_dir()
    return says_bad(folder.name, normal) or (is_a_test_class and not says_good(folder.name, normal))


def with_verdicts_of_folders(sheet: Table, normal: str | None) -> Table:
    """A sheet with no labels, whose files may yet lie in `good/` and `bad/`."""
    top = Path(os.path.commonpath([row.file.parent for row in sheet.rows]))
    rows = _labelled_by_folder(sheet.rows, top, normal)
    names = {label for row in rows for label in row.labels}
    if any(says_good(name, normal) or says_bad(name, normal) for name in names):
        return replace(sheet, rows=rows)
    return sheet


def with_plain_images_good(table: Table, place: Path, normal: str | None) -> Table:
    """Training images are good parts if none has a label. Any other image needs its own."""
    rows = list(table.rows)
    if not any(row.labels for row in rows if row.split == "train"):
        plain = [
            index
            for index, row in enumerate(rows)
            if row.split == "train" and not _is_set_aside(row, place)
        ]
        _refuse_verdicts_in_names((rows[index].file for index in plain), normal)
        for index in plain:
            rows[index] = replace(rows[index], labels=(normal or GOOD,), is_presumed=True)
        if plain and table.labelled:
            table.notes.append("the training images have no labels, so all count as good parts")
    return with_unlabelled_skipped(replace(table, rows=rows))


def with_unlabelled_skipped(table: Table) -> Table:
    for row in table.rows:
        if not row.labels:
            table.skip(row.place or row.file, "not labelled good or bad", row.split)
    return table


def _is_set_aside(row: Row, place: Path) -> bool:
    return any(is_unlabelled(folder.name) for folder in row.file.parents if place in folder.parents)


def _refuse_verdicts_in_names(files: Iterable[Path], normal: str | None) -> None:
    if bad := [path.name for path in set(files) if says_bad(class_in(path.stem), normal)]:
        raise InvalidInput(
            f"images with no labels count as good parts, but the names {some(sorted(bad))} say "
            "otherwise; give --class-from-name, or sort the images into good/ and bad/"
        )


def refuse_masks_without_labels(masked: Iterable[str]) -> None:
    """`masked` names the images that count as good for want of a label, yet have a mask."""
    if names := list(masked):
        raise InvalidInput(
            f"images with no labels count as good parts, but there is a mask of {some(names)}; "
            "sort the images into good/ and bad/, or label them in a column `label`"
        )
