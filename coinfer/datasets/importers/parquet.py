"""Hugging Face's Parquet layout: a column of encoded images and a column of labels."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from coinfer.core.labels import label_key
from coinfer.datasets.importers.cells import (
    cell_value,
    check_ids,
    holds_splits,
    is_unlabelled,
    label_values,
    split_cells,
    split_values,
)
from coinfer.datasets.importers.columns import Role, find_column, mask_column, no_column, usual
from coinfer.datasets.options import NO_COLUMN, DataOptions
from coinfer.datasets.table import SEPARATOR, Row, Table
from coinfer.errors import InvalidInput

_OWN_NAMES: dict[Role, tuple[str, ...]] = {
    "file": ("img", "image"),
    "label": ("label", "labels", "fine_label"),
}
"""Hugging Face's names, of which the first in the file holds."""


@dataclass
class _Shard:
    """What one file says of its rows."""

    path: Path
    column: str
    values: list[tuple[Any, ...]]
    names: list[str] | None
    """The classes that its numbers stand for, if its schema has them."""
    rows: list[Row]

    @property
    def distinct(self) -> list[str | int]:
        return sorted({v for row in self.values for v in row if isinstance(v, str | int)})


def import_parquet(splits: Mapping[Path, str], options: DataOptions) -> Table:
    """`splits` has the split that each file's name gives."""
    table, shards = Table(["Parquet"]), []
    for path in sorted(splits, key=lambda path: splits[path] != "train"):
        shard = _read(path, splits[path], options)
        if splits[path] != "train" and not any(shard.values):
            table.notes.append(f"{str(path)!r} has no labels, so its images are not used")
        else:
            shards.append(shard)
    # What a value means depends on the rest of its column, which runs through all files.
    texts = [str(value) for shard in shards if shard.names is None for value in shard.distinct]
    given = dict(zip(texts, label_values(texts, "the Parquet files"), strict=True))
    parts = split_cells([text for text in texts if given[text]], options)
    for shard in shards:
        if shard.names is None:
            meanings = {value: parts.get(str(value), ()) for value in shard.distinct}
            names = [own[0] for own in meanings.values() if len(own) == 1]
            table.is_reworded |= splits[shard.path] == "train" and any(
                len(own) == 1 and label_key(own[0]) != label_key(str(value))
                for value, own in meanings.items()
            )
        else:
            meanings, names = {n: (name,) for n, name in enumerate(shard.names)}, shard.names
        table.classes += [name for name in names if not is_unlabelled(name)]
        _add_rows(table, shard, meanings, options)
    table.classes = list(dict.fromkeys(table.classes))
    check_training_rows(table, splits)
    return table


def check_training_rows(table: Table, splits: Mapping[Path, str]) -> None:
    kinds = {row.split for row in table.rows if splits[row.file] == "train"}
    if kinds and "train" not in kinds:
        raise InvalidInput(
            f"the column of splits in {table.rows[0].file} leaves no row for training; name the "
            f"file test.parquet, or give --split-column {NO_COLUMN}"
        )


def _read(path: Path, split: str, options: DataOptions) -> _Shard:
    with reading(path) as file:
        column = own_column("label", path, file, options)
        cells = file.read([column])[column].to_pylist()
        values = [tuple(map(_whole, c if isinstance(c, list) else [c])) for c in cells]
        rows, _ = unlabelled_rows(path, file, split, options, [column])
        names = class_names(file, column)
    # Competitions publish their test images with the labels withheld.
    given = {
        row.split for row, own in zip(rows, values, strict=True) if own not in ((None,), (-1,))
    }
    values = [own * (row.split in {"train", *given}) for row, own in zip(rows, values, strict=True)]
    return _Shard(path, column, values, names, rows)


def unlabelled_rows(
    path: Path, file: Any, split: str, options: DataOptions, labels: Collection[str] = ()
) -> tuple[list[Row], list[str]]:
    """Each row with its split, site and group, and the columns that gave those."""
    count, taken = file.metadata.num_rows, []
    others = [name for name in file.schema_arrow.names if name not in labels]
    read = cache(partial(_texts, file))

    def texts(role: Role, candidates: list[str]) -> list[str]:
        name = find_column(role, file.schema_arrow.names, options, path, candidates)
        if name is None or name not in others:
            return [""] * count
        taken.append(name)
        return read(name)

    stated = texts("split", [n for n in usual("split", others) if holds_splits(n, read(n))])
    sites, groups = (texts(role, usual(role, others)) for role in ("site", "group"))
    check_ids(groups, path)
    splits = [own or split for own in split_values(stated, range(count), path)]
    if split != "train" and "train" in splits:
        raise InvalidInput(
            f"{path} is named as a {split} file, but row {splits.index('train')} has the split "
            f"'train'; rename the file, or give --split-column {NO_COLUMN}"
        )
    if split != "train":
        splits = [split] * count
    rows = [
        Row(path, (), splits[n], sites[n], groups[n], f"{path.name} row {n}", n)
        for n in range(count)
    ]
    return rows, taken


def _whole(value: object) -> object:
    """pandas turns a column of integers into floats at the first blank, and leaves it so."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _add_rows(
    table: Table, shard: _Shard, meanings: Mapping[Any, tuple[str, ...]], options: DataOptions
) -> None:
    for member, values in enumerate(shard.values):
        for value in values:
            if not (isinstance(value, str | int) and value in meanings):
                raise InvalidInput(
                    f"{shard.path} has rows without a valid {shard.column!r}: row {member} has "
                    f"{repr(value)[:40]}, which is no class's name or number; label or remove them"
                )
        own = tuple(name for value in values for name in meanings[value] if not is_unlabelled(name))
        if own and options.several_labels == "keep":
            own = (SEPARATOR.join(own),)
        table.rows.append(row := replace(shard.rows[member], labels=own))
        if not own:
            table.skip(row.place, "a row with no label", row.split)


def _texts(file: Any, column: str) -> list[str]:
    names = dict(enumerate(class_names(file, column) or ()))
    cells = file.read([column])[0].to_pylist()
    cells = [names.get(cell, cell) if isinstance(cell, int) else cell for cell in cells]
    return ["" if cell is None else cell_value(str(cell).strip()) for cell in cells]


def holds_images(path: Path, options: DataOptions) -> bool:
    """A column of text holds the names of image files, not images."""
    with reading(path) as file:
        names = [options.file_column.lower()] if options.file_column else _OWN_NAMES["file"]
        columns = (c for c in file.schema_arrow if c.name.lower() in names)
        return any("binary" in str(column.type) for column in columns)


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError, json.JSONDecodeError) as error:
        raise InvalidInput(f"{path} is not a readable Parquet file; copy it again") from error


def own_column(role: Role, path: Path, file: Any, options: DataOptions) -> str:
    """The column of the images or of the labels."""
    names: list[str] = file.schema_arrow.names
    candidates = [name for name in names if name.lower() in _OWN_NAMES[role]][:1]
    if role == "file":
        others = [column.name for column in file.schema_arrow if "binary" in str(column.type)]
        others = [name for name in others if name != mask_column(names, options)]
    else:
        others = usual(role, names)
    if column := find_column(role, names, options, path, candidates or others):
        return column
    raise no_column(role, names, path)


def class_names(file: Any, column: str) -> list[str] | None:
    metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    feature = metadata.get("info", {}).get("features", {}).get(column, {})
    # A list of classes is written as a `Sequence`, or as a JSON list of its one element's type.
    [feature, *_] = feature if isinstance(feature, list) else [feature]
    names: list[str] | None = feature.get("feature", feature).get("names")
    return names
