"""Images that lie inside Parquet files."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.kinds import ANOMALY, MULTI_LABEL
from coinfer.core.storage import write_file
from coinfer.datasets.importers.columns import mask_column
from coinfer.datasets.importers.parquet import import_parquet, own_column, reading
from coinfer.datasets.importers.parquet_findings import import_parquet_findings
from coinfer.datasets.importers.parquet_parts import import_parquet_parts
from coinfer.datasets.source import (
    Source,
    Split,
    digest_files,
    rehash,
    split_named_in,
    with_decoder,
)
from coinfer.datasets.table import Table
from coinfer.images.files import DECODER_VERSION

_ROWS_AT_ONCE = 256
_IMPORTER_VERSION = 2
"""Raise this when the same files give another table, as fingerprints are kept under it."""
_IMPORTERS = {MULTI_LABEL: import_parquet_findings, ANOMALY: import_parquet_parts}


class ParquetFiles(Source):
    """Files whose name or folder says `test`, or else `val`, are the test split."""

    def __init__(
        self, folder: Path, paths: Sequence[Path], spec: str = "", state: Path | None = None
    ) -> None:
        self.spec = spec or str(folder)
        self._state = state
        self._splits = {
            path: split_named_in(str(path.relative_to(folder))) or "train" for path in sorted(paths)
        }

    @cached_property
    def table(self) -> Table:
        return _IMPORTERS.get(self.options.kind, import_parquet)(self._splits, self.options)

    @property
    def _has_findings(self) -> bool:
        return self.options.kind == MULTI_LABEL

    def files(self) -> list[Path]:
        return [path for path, split in self._splits.items() if split == "train"]

    @cached_property
    def _digest(self) -> str:
        digest = digest_files(("", path) for path in self.files())
        if given := self.options.given():
            digest = hashlib.sha256(json.dumps([digest, given]).encode()).hexdigest()
        return digest

    def _unused_rows(self) -> int:
        """How many rows of the training files are not trained on."""
        in_files = sum(self._splits[row.file] == "train" for row in self.table.rows)
        return in_files - len(self.rows["train"])

    def earlier_fingerprints(self) -> tuple[str, ...]:
        if self._unused_rows() or self.table.is_reworded or self._has_findings:
            return ()
        return self._digest, rehash(self._digest, "reading 2")

    def fingerprint(self) -> str:
        """The fingerprint is kept in the state folder, so a serving client reads no Parquet."""
        digest = self._digest
        # Looking at data makes no state folder.
        if not (self._state and self._state.is_dir()):
            return self._fingerprint(digest)
        # The other files' labels have a say in what the training files' mean.
        others = digest_files(("", path) for path in self._splits if self._splits[path] != "train")
        name = rehash(digest, f"{others} {DECODER_VERSION} {_IMPORTER_VERSION}")
        path = self._state / "data" / "fingerprints" / name
        with suppress(OSError, ValueError):
            if len(kept := bytes.fromhex(path.read_text("ascii")).hex()) == len(digest):
                return kept
        fingerprint = self._fingerprint(digest)
        with suppress(OSError):
            write_file(path, fingerprint.encode())
        return fingerprint

    def _fingerprint(self, digest: str) -> str:
        rows = self.rows["train"]
        if any(row.group for row in rows):
            digest = rehash(digest, "reading 2")
        if self.table.is_reworded:
            digest = rehash(digest, "reworded")
        if self._has_findings:
            digest = rehash(digest, json.dumps([row.label for row in rows]))
        if unused := self._unused_rows():
            digest = rehash(digest, f"less {unused} rows")
        images = self.encoded("train", np.arange(len(rows)))
        return with_decoder(digest, (data for _, data in images))

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        cells = self._cells(split, indices, lambda p, f: own_column("file", p, f, self.options))
        return ((name, data or b"") for name, data in cells)

    def masks(self, split: Split, indices: Integers) -> Iterator[bytes | None]:
        cells = self._cells(
            split, indices, lambda _, file: mask_column(file.schema_arrow.names, self.options)
        )
        return (data or None for _, data in cells)

    def _cells(
        self, split: Split, indices: Integers, column_of: Callable[[Path, Any], str | None]
    ) -> Iterator[tuple[str, bytes | None]]:
        """The name of each row at `indices`, and the file that it has in a column."""
        chosen = (self.rows[split][index] for index in indices)
        for path, rows in groupby(chosen, lambda row: row.file):
            members, start = np.array([row.member for row in rows]), 0
            with reading(path) as file:
                if (column := column_of(path, file)) is None:
                    yield from ((f"{path.name} row {member}", None) for member in members)
                    continue
                for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[column]):
                    low, high = np.searchsorted(members, [start, start + len(batch)])
                    for member in members[low:high].tolist():
                        cell = batch[column][member - start].as_py()
                        data = cell.get("bytes") if isinstance(cell, dict) else cell
                        yield f"{path.name} row {member}", data if isinstance(data, bytes) else None
                    start += len(batch)
