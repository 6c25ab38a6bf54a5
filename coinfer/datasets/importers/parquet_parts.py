"""Parts in Parquet files, which may have no column of labels."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from coinfer.datasets.importers.columns import mask_column, no_column, usual
from coinfer.datasets.importers.parquet import (
    check_training_rows,
    import_parquet,
    own_column,
    reading,
    unlabelled_rows,
)
from coinfer.datasets.importers.parts import (
    IF_ALL_GOOD,
    refuse_masks_without_labels,
    with_plain_images_good,
)
from coinfer.datasets.options import NO_COLUMN, DataOptions
from coinfer.datasets.table import Row, Table
from coinfer.errors import InvalidInput


def import_parquet_parts(splits: Mapping[Path, str], options: DataOptions) -> Table:
    """`splits` has the split that each file's name gives."""
    labelled = {path: split for path, split in splits.items() if _has_labels(path, options)}
    table = import_parquet(labelled, options) if labelled else Table(["Parquet"])
    if len(labelled) == len(splits):
        return table
    plain = (path for path in splits if path not in labelled)
    rows = [row for path in plain for row in _plain_rows(path, splits[path], options)]
    table = replace(table, rows=table.rows + rows)
    check_training_rows(table, splits)
    return with_plain_images_good(table, next(iter(splits)).parent, options.normal)


def _has_labels(path: Path, options: DataOptions) -> bool:
    if options.label_column:
        return options.label_column != NO_COLUMN
    with reading(path) as file:
        return bool(usual("label", file.schema_arrow.names))


def _plain_rows(path: Path, split: str, options: DataOptions) -> list[Row]:
    """Raises where a column could hold labels under an unusual name, or shows defects."""
    with reading(path) as file:
        names = file.schema_arrow.names
        rows, taken = unlabelled_rows(path, file, split, options)
        masks = mask_column(names, options)
        known = {own_column("file", path, file, options), masks, *taken, *usual("file", names)}
        unread = [name for name in names if name not in known]
        if unread and split == "train" and options.label_column != NO_COLUMN:
            raise InvalidInput(f"{no_column('label', unread, path)}. {IF_ALL_GOOD}")
        if masks and split == "train":
            has_mask = file.read([masks])[0].is_valid().to_pylist()
            refuse_masks_without_labels(row.place for row in rows if has_mask[row.member])
    return rows
