"""From the value of `--data` to a source."""

import os
from pathlib import Path

from coinfer.core.kinds import ANOMALY, MULTI_LABEL
from coinfer.datasets.cifar10 import Cifar10
from coinfer.datasets.digits import Digits
from coinfer.datasets.image_files import ImageFiles
from coinfer.datasets.importers.choice import import_folder, import_sheet
from coinfer.datasets.importers.findings import settle
from coinfer.datasets.importers.mask_pairs import add_masks
from coinfer.datasets.importers.parquet import holds_images
from coinfer.datasets.importers.sheet_files import SHEET_SUFFIXES, find_sheets
from coinfer.datasets.options import DataOptions, join_spec, split_spec
from coinfer.datasets.parquet import ParquetFiles
from coinfer.datasets.source import Source
from coinfer.errors import InvalidInput
from coinfer.images.files import is_image, visible_files

DEFAULT_STATE = Path(".coinfer")
_BUILT_IN = ("digits", "cifar10")
_EXPECTED = (
    "give `digits`, `cifar10`, a folder of class folders or Parquet files, "
    "or a CSV, TSV, Excel or JSON Lines sheet of labels"
)


def open_source(spec: str, state: Path = DEFAULT_STATE, like: str = "") -> Source:
    """Open `digits`, `cifar10`, a folder or a sheet. A download is kept in the state folder.

    With `like`, the `spec` of an earlier source, it is read with the same options.
    """
    source = import_source(spec, state, like)
    if isinstance(source, ImageFiles) and not source.labels:
        raise InvalidInput(f"{spec!r} has no image with one label; see `coinfer check --sheet`")
    return source


def import_source(spec: str, state: Path = DEFAULT_STATE, like: str = "") -> Source:
    """As `open_source`, but its table may yet turn out to be of no use for training."""
    place, options = split_spec(join_spec(spec, split_spec(like)[1]))
    if place in _BUILT_IN:
        _refuse(options, f"`{place}`", *options.given())
        return Digits() if place == "digits" else Cifar10(state / "data")
    has_findings = options.kind == MULTI_LABEL
    if has_findings and options.several_labels == "skip":
        _refuse(options, "multi-label data", "several_labels")
    path = locate(place)
    folder = path if path.is_dir() else path.parent
    images = folder
    if options.image_folder:
        images = image_folder(folder, options.image_folder)
        options = options.model_copy(update={"image_folder": os.path.relpath(images, folder)})
    spec = join_spec(str(path), options)
    files = visible_files(folder) if path.is_dir() else [path]
    parquet = [file for file in files if file.suffix.lower() == ".parquet"]
    # A table of metadata may lie beside class folders, and a cover picture beside Parquet files.
    if parquet and (
        not any(map(is_image, files)) or any(holds_images(p, options) for p in parquet)
    ):
        _refuse(options, "Parquet files", "image_folder", "class_from_name")
        return ParquetFiles(folder, parquet, spec, state)
    if path.is_dir():
        table = import_folder(folder, images, find_sheets(folder, files), options)
    else:
        _refuse(options, "a sheet", "class_from_name")
        table = import_sheet(path, images, options)
    if options.kind == ANOMALY:
        add_masks(table, images, options.normal, whole_root=path.is_dir())
    return ImageFiles(spec, settle(table, repr(str(path))) if has_findings else table)


def locate(spec: str) -> Path:
    """The folder or file that `--data` names, without reading it."""
    place, _ = split_spec(spec)
    if place in _BUILT_IN:
        return Path(place)
    path = Path(place).expanduser()
    if place and path.is_dir():
        return path.resolve()
    if not path.is_file():
        raise InvalidInput(f"there is no data folder or sheet {place!r}; {_EXPECTED}")
    if path.suffix.lower() not in (*SHEET_SUFFIXES, ".txt", ".parquet"):
        raise InvalidInput(f"{place!r} is neither a folder nor a sheet; {_EXPECTED}")
    return path.parent.resolve() / path.name


def _refuse(options: DataOptions, what: str, *names: str) -> None:
    for name in options.given().keys() & set(names):
        raise InvalidInput(f"--{name.replace('_', '-')} has no meaning for {what}; drop it")


def image_folder(folder: Path, name: str) -> Path:
    for path in (folder / name, Path(name).expanduser()):
        if path.is_dir():
            return path.resolve()
    raise InvalidInput(f"there is no folder {name!r}; check --image-folder")
