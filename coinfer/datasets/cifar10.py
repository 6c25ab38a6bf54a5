"""CIFAR-10 (Krizhevsky, Nair and Hinton), downloaded once and kept as Parquet."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from coinfer.core.arrays import Integers
from coinfer.core.storage import locked, remove_partials
from coinfer.datasets.parquet import ParquetFiles, files_in
from coinfer.datasets.source import Source, Split
from coinfer.datasets.table import Table


class Cifar10(Source):
    """Format 1 has the rows of the authors' archive. Format 2 has the same from either host."""

    spec = "cifar10"

    def __init__(self, cache: Path) -> None:
        first = cache / "cifar10"
        self._folder = first if first.exists() else cache / "cifar10-2"

    def fingerprint(self) -> str:
        # A model names its images by row, so each order of the rows has its own fingerprint.
        return "cifar10-1" if self._folder.name == "cifar10" else "cifar10-2"

    @cached_property
    def _files(self) -> ParquetFiles:
        if not self._folder.exists():
            from coinfer.datasets.download import download_cifar10

            with locked(self._folder.with_suffix(".lock")):
                if not self._folder.exists():
                    remove_partials(self._folder)
                    download_cifar10(self._folder)
        return ParquetFiles(self._folder, list(self._folder.glob("*.parquet")))

    @cached_property
    def table(self) -> Table:
        return replace(self._files.table, importers=["built-in"])

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        return files_in((self.rows[split][index] for index in indices), self.options)
