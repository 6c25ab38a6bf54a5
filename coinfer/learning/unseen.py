"""`--unseen`: public images, in class folders or loose in one folder."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coinfer.arrays import Integers
from coinfer.data.catalog import open_source
from coinfer.data.folders import visible_files
from coinfer.data.source import Source, Split, digest_files
from coinfer.errors import InvalidInput


class _Loose(Source):
    """Images of no stated class. Their label is blank, which no client's can be."""

    def __init__(self, folder: Path, paths: list[Path]) -> None:
        self.spec = str(folder)
        self._paths = paths

    @property
    def labels(self) -> tuple[str, ...]:
        return ("",)

    def files(self) -> list[Path]:
        return self._paths

    def fingerprint(self) -> str:
        return digest_files(("", path) for path in self._paths)

    def targets(self, split: Split) -> Integers:
        return np.zeros(len(self._paths) if split == "train" else 0, np.int64)

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        return ((str(self._paths[index]), self._paths[index].read_bytes()) for index in indices)


def open_unseen(folder: Path) -> Source:
    folder = folder.expanduser().resolve()
    paths = visible_files(folder)
    if not paths:
        raise InvalidInput(f"--unseen {folder} holds no images; give a folder of public images")
    if all(path.parent == folder and path.suffix.lower() != ".parquet" for path in paths):
        return _Loose(folder, paths)
    return open_source(str(folder))
