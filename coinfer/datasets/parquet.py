"""Images that lie inside Parquet files."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.kinds import ANOMALY, MULTI_LABEL
from coinfer.core.storage import write_file
from coinfer.datasets.frames import FramedSource, Header, header_in
from coinfer.datasets.importers.columns import mask_column
from coinfer.datasets.importers.parquet import import_parquet, own_column, reading
from coinfer.datasets.importers.parquet_findings import import_parquet_findings
from coinfer.datasets.importers.parquet_parts import import_parquet_parts
from coinfer.datasets.options import DataOptions
from coinfer.datasets.source import Split, digest_files, rehash, split_named_in, with_decoder
from coinfer.datasets.table import Row, Table
from coinfer.images.files import DECODER_VERSION

_ROWS_AT_ONCE = 256
_IMPORTER_VERSION = 3
"""Raise this when the same files give another table, as fingerprints are kept under it."""
_IMPORTERS = {MULTI_LABEL: import_parquet_findings, ANOMALY: import_parquet_parts}


class ParquetFiles(FramedSource):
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
        return in_files - len(self.listed["train"])

    def earlier_fingerprints(self) -> tuple[str, ...]:
        earlier = (self._first_frames_fingerprint,) if self._has_headers else ()
        if self._unused_rows() or self.table.is_reworded or self._has_findings:
            return earlier
        return self._digest, rehash(self._digest, "reading 2"), *earlier

    def fingerprint(self) -> str:
        """The fingerprint is kept in the state folder, so a serving client reads no Parquet."""
        digest = self._digest
        # Looking at data makes no state folder.
        if not (self._state and self._state.is_dir()):
            return self._fingerprint()
        # The other files' labels have a say in what the training files' mean.
        others = digest_files(("", path) for path in self._splits if self._splits[path] != "train")
        name = rehash(digest, f"{others} {DECODER_VERSION} {_IMPORTER_VERSION}")
        path = self._state / "data" / "fingerprints" / name
        with suppress(OSError, ValueError):
            if len(kept := bytes.fromhex(path.read_text("ascii")).hex()) == len(digest):
                return kept
        fingerprint = self._fingerprint()
        with suppress(OSError):
            write_file(path, fingerprint.encode())
        return fingerprint

    @property
    def _has_headers(self) -> bool:
        """Whether a training image has frames or names its patient, which once did not count."""
        return any(h.is_stack or h.patient for h in self._headers("train"))

    def _fingerprint(self) -> str:
        fingerprint = self._first_frames_fingerprint
        return rehash(fingerprint, "headers") if self._has_headers else fingerprint

    @cached_property
    def _first_frames_fingerprint(self) -> str:
        digest, rows = self._digest, self.listed["train"]
        if any(row.group for row in rows):
            digest = rehash(digest, "reading 2")
        if self.table.is_reworded:
            digest = rehash(digest, "reworded")
        if self._has_findings:
            digest = rehash(digest, json.dumps([row.label for row in rows]))
        if unused := self._unused_rows():
            digest = rehash(digest, f"less {unused} rows")
        return with_decoder(digest, (data for _, data in self._read(rows)))

    def _read(self, rows: Sequence[Row]) -> Iterator[tuple[str, bytes]]:
        return files_in(rows, self.options)

    def _read_headers(self, rows: Sequence[Row]) -> list[Header]:
        return [header_in(data) for _, data in self._read(rows)]

    def _place(self, row: Row) -> str:
        return f"{row.file} row {row.member}"

    def masks(self, split: Split, indices: Integers) -> Iterator[bytes | None]:
        rows = (self.rows[split][index] for index in indices)
        cells = _cells(rows, lambda _, file: mask_column(file.schema_arrow.names, self.options))
        return (data or None for _, data in cells)


def files_in(rows: Iterable[Row], options: DataOptions) -> Iterator[tuple[str, bytes]]:
    """The name and the whole image file of each row. Those of one Parquet file must ascend."""
    cells = _cells(rows, lambda path, file: own_column("file", path, file, options))
    return ((name, data or b"") for name, data in cells)


def _cells(
    chosen: Iterable[Row], column_of: Callable[[Path, Any], str | None]
) -> Iterator[tuple[str, bytes | None]]:
    """The name of each row, and the file that it has in a column."""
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
