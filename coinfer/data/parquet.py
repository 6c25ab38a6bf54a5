"""Parquet files in the Hugging Face layout: a column of encoded images and a column of labels."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.labels import label_key
from coinfer.data.source import Source, Split, digest_files, merge_labels, split_named_in
from coinfer.errors import InvalidInput

_IMAGE_COLUMNS = ("img", "image")
_LABEL_COLUMNS = ("label", "labels", "fine_label")
_ROWS_AT_ONCE = 256


class ParquetFiles(Source):
    """Files whose name or folder says `test`, or else `val`, are the test split."""

    def __init__(self, folder: Path, paths: Sequence[Path]) -> None:
        self.spec = str(folder)
        self._kinds = {path: _kind_of(path.relative_to(folder)) for path in sorted(paths)}

    def _paths(self, split: Split) -> list[Path]:
        if split == "train":
            return self.files()
        labelled = [path for path, (_, values) in self._columns.items() if len(values)]
        test = [path for path in labelled if self._kinds[path] == "test"]
        return test or [path for path in labelled if self._kinds[path] == "validation"]

    def files(self) -> list[Path]:
        return [path for path, kind in self._kinds.items() if kind == "train"]

    def fingerprint(self) -> str:
        return digest_files(("", path) for path in self.files())

    @cached_property
    def _columns(self) -> dict[Path, tuple[list[str], Integers]]:
        paths = sorted(self._kinds, key=lambda path: self._kinds[path] != "train")
        return {path: _read_labels(path, self._kinds[path] == "train") for path in paths}

    @cached_property
    def labels(self) -> tuple[str, ...]:
        names = (name for names, _ in self._columns.values() for name in names)
        return merge_labels(names, self.spec)

    def targets(self, split: Split) -> Integers:
        positions = {label_key(label): position for position, label in enumerate(self.labels)}
        parts = [np.empty(0, np.int64)]
        for path in self._paths(split):
            names, values = self._columns[path]
            parts.append(np.array([positions[label_key(n)] for n in names], np.int64)[values])
        return np.concatenate(parts)

    def group_names(self, split: Split) -> Sequence[str]:
        return self._texts(split, ("patient", "patient_id", "group")) or super().group_names(split)

    def sites(self, split: Split) -> Sequence[str] | None:
        return self._texts(split, ("site",))

    def _texts(self, split: Split, wanted: Sequence[str]) -> list[str] | None:
        texts: list[str] = []
        for path in self._paths(split):
            with _reading(path) as file:
                found = [name for name in file.schema_arrow.names if name.lower() in wanted][:1]
                cells = (
                    file.read(found)[0].to_pylist() if found else [None] * file.metadata.num_rows
                )
            texts += ["" if cell is None else str(cell).strip() for cell in cells]
        return texts if any(texts) else None

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        start = 0
        for path in self._paths(split):
            first = start
            with _reading(path) as file:
                column = _find_column(path, file, _IMAGE_COLUMNS)
                for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[column]):
                    low, high = np.searchsorted(indices, [start, start + len(batch)])
                    for index in indices[low:high].tolist():
                        cell = batch[column][index - start].as_py()
                        data = cell.get("bytes") if isinstance(cell, dict) else cell
                        name = f"{path.name} row {index - first}"
                        yield name, data if isinstance(data, bytes) else b""
                    start += len(batch)


def _kind_of(path: Path) -> str:
    return split_named_in(str(path)) or "train"


def holds_images(path: Path) -> bool:
    """A column of text holds the names of image files, not images."""
    with _reading(path) as file:
        columns = (c for c in file.schema_arrow if c.name.lower() in _IMAGE_COLUMNS)
        return any("binary" in str(column.type) for column in columns)


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError, json.JSONDecodeError) as error:
        raise InvalidInput(f"{path} is not a readable Parquet file; copy it again") from error


def _find_column(path: Path, file: Any, wanted: Sequence[str]) -> str:
    present: list[str] = file.schema_arrow.names
    for name in present:
        if name.lower() in wanted:
            return name
    raise InvalidInput(f"{path} has the columns {present}; name one of them {' or '.join(wanted)}")


def _read_labels(path: Path, for_training: bool) -> tuple[list[str], Integers]:
    """A file's class names, and each row's position among them."""
    with _reading(path) as file:
        column = _find_column(path, file, _LABEL_COLUMNS)
        values = file.read([column])[column].to_pylist()
        metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    if not for_training and all(value in (None, -1) for value in values):
        # Competitions publish their test images with the labels withheld.
        return [], np.empty(0, np.int64)
    names = metadata.get("info", {}).get("features", {}).get(column, {}).get("names")
    if names is None and all(isinstance(value, str | int) for value in values):
        distinct, positions = np.unique(values, return_inverse=True)
        return [str(name) for name in distinct], positions
    if names is None or not all(isinstance(v, int) and 0 <= v < len(names) for v in values):
        raise InvalidInput(f"{path} has rows without a valid {column!r}; label or remove them")
    return names, np.array(values, np.int64)
