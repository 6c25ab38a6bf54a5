"""Labels from the names of files, as in `pitted_surface_12.jpg`."""

import re
from pathlib import Path

from coinfer.core.labels import tidy_label
from coinfer.datasets.importers.cells import is_unlabelled
from coinfer.datasets.importers.class_folders import images_among
from coinfer.datasets.importers.layout import check_classes, split_of_path
from coinfer.datasets.importers.masks import Masks
from coinfer.datasets.table import Row, Table
from coinfer.errors import InvalidInput
from coinfer.images.files import visible_files

_COPY = r"(?:(?: - copy| copy)(?: \(?\d+\)?)?)?"
_CLASS_IN_NAME = [
    rf"(.*?[^\s._-])[\s._-]+\d+(?: ?\(\d+\))?{_COPY}",
    rf"(.*?[^\s._-])[\s._-]*\(\d+\){_COPY}",
    rf"\d+[\s._-]+(\D.*?){_COPY}",
    rf"(\D+?)\d*{_COPY}",
]


def import_file_names(folder: Path) -> Table:
    table = Table(["file names"])
    for path in images_among(visible_files(folder), Masks(folder), table, "train"):
        split = split_of_path(path.parent.relative_to(folder)) or "train"
        label = class_in(path.stem)
        table.rows.append(Row(path, (label,) if label else (), split))
        if not label:
            table.skip(path, "no class in its name", split)
    if not table.labelled:
        raise InvalidInput(
            f"no image in {str(folder)!r} has a class in its name; name them like cat_12.jpg, "
            "or drop --class-from-name"
        )
    table.notes += check_classes(folder, {row.label for row in table.labelled})
    return table


def class_in(stem: str) -> str:
    """The name less its number: `pitted_surface_12`, `cat.3`, `cat (3)`, `3-cat` or `cat3`."""
    matches = (re.fullmatch(form, tidy_label(stem), re.IGNORECASE) for form in _CLASS_IN_NAME)
    label = next((match[1].strip() for match in matches if match), "")
    return "" if is_unlabelled(label) else label
