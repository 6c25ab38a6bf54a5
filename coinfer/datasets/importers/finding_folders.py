"""Class folders as findings: a picture has those of every folder that holds a copy of it."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from coinfer.datasets.importers.cells import split_cells
from coinfer.datasets.importers.findings import united
from coinfer.datasets.options import DataOptions
from coinfer.datasets.table import Row, Table


def with_copies_united(table: Table, folders: Mapping[Path, str], options: DataOptions) -> Table:
    """`folders` has each file's folder. A row that a sheet labels otherwise stays as it is."""
    parts = split_cells(folders.values(), options)
    rows = {row.file: row for row in table.rows}
    own = [
        replace(row, labels=parts[row.label])
        for row in table.labelled
        if row.label == folders.get(row.file)
    ]
    rows |= {row.file: row for row in own}
    # Only files of equal size are read.
    for alike in _in_several_folders(own, lambda path: path.stat().st_size):
        for copies in _in_several_folders(alike, _digest):
            for row in copies[1:]:
                del rows[row.file]
            rows[copies[0].file] = united(copies)
    return replace(table, rows=list(rows.values()))


def _in_several_folders(rows: Iterable[Row], key: Callable[[Path], Hashable]) -> list[list[Row]]:
    alike = defaultdict(list)
    for row in rows:
        with suppress(OSError):
            alike[row.split, key(row.file)].append(row)
    return [same for same in alike.values() if len({row.labels for row in same}) > 1]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
