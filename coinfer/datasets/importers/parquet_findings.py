"""Multi-label Parquet files: a column of lists, or a column of 0 and 1 for each finding."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from coinfer.core.labels import column_key
from coinfer.datasets.importers.finding_columns import (
    FindingColumns,
    NoFindings,
    list_columns,
    named_columns,
)
from coinfer.datasets.importers.finding_lists import is_name
from coinfer.datasets.importers.findings import settle
from coinfer.datasets.importers.parquet import (
    check_training_rows,
    class_names,
    own_column,
    reading,
    unlabelled_rows,
)
from coinfer.datasets.options import DataOptions
from coinfer.datasets.table import Row, Table
from coinfer.errors import InvalidInput

_UNLABELLED = "unlabelled"


def import_parquet_findings(splits: Mapping[Path, str], options: DataOptions) -> Table:
    """`splits` has the split that each file's name gives."""
    table, alike = Table(["Parquet"]), defaultdict(list)
    # What a blank means depends on the rest of its column, which runs through a split's files.
    for path in sorted(splits, key=lambda path: splits[path] != "train"):
        with reading(path) as file:
            alike[splits[path], *file.schema_arrow.names].append(path)
    for (split, *_), paths in alike.items():
        try:
            _add(table, paths, split, options)
        except NoFindings:
            if split == "train":
                raise
            table.notes.append(f"{str(paths[0])!r} has no labels, so its images are not used")
    table.rows.sort(key=lambda row: (splits[row.file] != "train", row.file))
    check_training_rows(table, splits)
    return settle(table, next(iter(splits)).parent)


def _add(table: Table, paths: list[Path], split: str, options: DataOptions) -> None:
    rows: list[Row] = []
    columns: dict[str, list[str]] = defaultdict(list)
    declared: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        with reading(path) as file:
            own, taken = unlabelled_rows(path, file, split, options)
            rows += own
            for name in _candidates(
                file, {*taken, own_column("file", path, file, options)}, options
            ):
                names = class_names(file, name)
                columns[name] += _cells(path, file, name, names)
                declared[name] += names or []
    sites, splits = [row.site for row in rows], [row.split for row in rows]
    said = FindingColumns(columns, sites, splits, options, repr(str(paths[0]))).read()
    table.notes += said.notes
    table.columns[repr(str(paths[0]))] = {"label": ", ".join(said.columns)}
    if not said.findings:
        table.classes += [n for name in said.columns for n in declared[name] if is_name(n)]
    for row, labels, unknown in zip(rows, said.labels, said.unknown, strict=True):
        table.rows.append(replace(row, labels=labels, unknown=unknown, findings=said.findings))
        if not labels:
            table.skip(row.place, "a row with no label", row.split)


def _candidates(file: Any, taken: set[str], options: DataOptions) -> list[str]:
    """Other nested or binary columns, such as embeddings and masks, are large and of no use."""
    names = file.schema_arrow.names
    wanted = set(map(column_key, named_columns(names, options) or list_columns(names)))
    return [
        column.name
        for column in file.schema_arrow
        if column.name not in taken and "binary" not in str(column.type)
        if not column.type.num_fields or column_key(column.name) in wanted
    ]


def _cells(path: Path, file: Any, column: str, names: list[str] | None) -> list[str]:
    """As a sheet would have them. A null list is unlabelled for sure, unlike a blank cell."""

    def named(value: Any) -> Any:
        if names is None or not isinstance(value, int):
            return value
        if not -1 <= value < len(names):
            raise InvalidInput(
                f"{column!r} in {path} has the number {value}, and its schema names "
                f"{len(names)} findings; correct that row"
            )
        return names[value] if value >= 0 else -1

    def text(cell: Any) -> str:
        if isinstance(cell, list | dict):
            return json.dumps([*map(named, cell)] if isinstance(cell, list) else cell, default=str)
        return null if cell is None else str(named(cell)).strip()

    cells = file.read([column])[0]
    null = _UNLABELLED if cells.type.num_fields else ""
    return list(map(text, cells.to_pylist()))
