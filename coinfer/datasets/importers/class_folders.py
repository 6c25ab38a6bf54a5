"""Labels from class folders, which may lie in `train/` and `test/`, or hold such folders."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from coinfer.core.labels import label_key, tidy_label
from coinfer.datasets.importers.cells import is_unlabelled
from coinfer.datasets.importers.layout import (
    check_classes,
    class_folders,
    splits_inside,
    unlabelled_splits,
)
from coinfer.datasets.importers.masks import Masks
from coinfer.datasets.table import Row, Table
from coinfer.errors import InvalidInput
from coinfer.images.files import is_image, loose_images, visible_files


def import_class_folders(folder: Path) -> Table:
    table, masks = Table(["class folders"]), Masks(folder)
    for split, classes in class_folders(folder).items():
        names = {label_key(each.name) for each in classes}
        for each in classes:
            refuse_categories(each)
            has_class = not is_unlabelled(each.name) or bool(names & {"label", "labelled"})
            _add_class(table, each, (tidy_label(each.name),) * has_class, split, masks)
        for path in loose_images(classes[0].parent) if classes else []:
            table.rows.append(Row(path, (), split))
            table.skip(path, "in no class folder", split)
    if not table.labelled:
        raise InvalidInput(
            f"the data folder {str(folder)!r} has no images in class folders; put them in one "
            "folder for each class, such as cat/1.jpg, add a sheet of labels, or give "
            "--class-from-name"
        )
    table.notes += check_classes(folder, {r.label for r in table.labelled if r.split == "train"})
    table.notes += [
        f"{str(path)!r} has no labels, so its images are not used; sort them into class folders, "
        "or list them in a sheet"
        for path in unlabelled_splits(folder, [row.file for row in table.labelled])
        if not is_unlabelled(path.name)
    ]
    return table


def _add_class(
    table: Table, folder: Path, labels: tuple[str, ...], split: str, masks: Masks
) -> None:
    files = visible_files(folder)
    inside = splits_inside(folder) if split == "train" else {}
    for path in images_among(files, masks, table, split):
        own = inside.get(folder / path.relative_to(folder).parts[0], split)
        table.rows.append(Row(path, labels, own))
        if not labels:
            table.skip(path, "in a folder for images that have no label", own)
    if not any(map(is_image, files)):
        table.skip(folder, "a class that holds no image", split)


def refuse_categories(folder: Path) -> None:
    """MVTec's root has a folder for each product, which is a data set with classes of its own."""
    if splits_inside(folder) and (folder / "train" / "good").is_dir():
        raise InvalidInput(
            f"{str(folder.parent)!r} holds a data set for each product, as MVTec's does; give one "
            f"of them as --data, such as {str(folder)!r}"
        )


def images_among(paths: Iterable[Path], masks: Masks, table: Table, split: str) -> Iterator[Path]:
    """The images to classify. The table is told why each other file is skipped."""
    for path in paths:
        if not os.access(path, os.R_OK):
            table.skip(path, "cannot be read; check its permissions", split)
        elif not is_image(path):
            table.skip(path, "not an image", split)
        elif path in masks:
            table.skip(path, "a mask of an image, not an image to classify", split)
        else:
            yield path
