"""`--unseen`: public images, in class folders or loose in one folder."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.datasets.catalog import open_source
from coinfer.datasets.source import Source, Split, digest_files
from coinfer.errors import InvalidInput
from coinfer.images.files import is_image, visible_files


class _Loose(Source):
    """Images of no stated class. Their label is blank, which no client's can be."""

    labels = ("",)

    def __init__(self, folder: Path, paths: list[Path]) -> None:
        self.spec = str(folder)
        self._paths = paths

    def files(self) -> list[Path]:
        return self._paths

    def fingerprint(self) -> str:
        return digest_files(("", path) for path in self._paths)

    def targets(self, split: Split) -> Integers:
        return np.zeros(len(self._paths) if split == "train" else 0, np.int64)

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        return ((str(self._paths[index]), self._paths[index].read_bytes()) for index in indices)


def open_unseen(folder: Path, flag: str = "--unseen") -> Source:
    folder = folder.expanduser().resolve()
    files = visible_files(folder) if folder.is_dir() else []
    images = list(filter(is_image, files))
    # A cover picture may lie beside class folders, and a small folder among loose images.
    mostly_loose = 2 * sum(path.parent == folder for path in images) > len(images)
    if any(path.suffix.lower() == ".parquet" for path in files):
        return open_source(str(folder))
    if not mostly_loose:
        # They need no labels, so a layout that gives none will do.
        with suppress(InvalidInput):
            return open_source(str(folder))
    if not images:
        raise InvalidInput(f"{flag} {folder} holds no images; give a folder of public images")
    return _Loose(folder, images)
