"""Data for experiments: many simulated clients read the same images, so each is decoded once."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers, Pixels
from coinfer.datasets.catalog import DEFAULT_STATE, open_source
from coinfer.datasets.source import Dataset, Source, Split
from coinfer.datasets.table import Row, Table
from coinfer.errors import InvalidInput


class LabData(Source):
    """A source that remembers what it has decoded."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.spec = source.spec
        self.mirror_safe = source.mirror_safe
        self._decoded: dict[tuple[Split, int], dict[int, Pixels | None]] = {}

    @cached_property
    def table(self) -> Table:
        return self._source.table

    @cached_property
    def rows(self) -> dict[Split, list[Row]]:
        return self._source.rows

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return self._source.labels

    @cached_property
    def _fingerprint(self) -> str:
        return self._source.fingerprint()

    def fingerprint(self) -> str:
        return self._fingerprint

    @cached_property
    def test_fingerprint(self) -> str:
        """A digest of the test split, for the key of a cell that scores on it."""
        targets = self.targets("test")
        if not len(targets):
            raise InvalidInput(
                f"{self.spec} has no test split to score on; "
                "put its class folders under train/ and test/, or add test-*.parquet"
            )
        digest = hashlib.sha256(targets.tobytes())
        for _, content in self.encoded("test", np.arange(len(targets))):
            digest.update(content)
        return digest.hexdigest()

    def group_names(self, split: Split) -> Sequence[str]:
        return self._source.group_names(split)

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        return self._source.encoded(split, indices)

    def load(
        self,
        split: Split,
        size: int,
        indices: Integers | None = None,
        progress: Callable[[float], None] = lambda done: None,
    ) -> Dataset:
        targets = self.targets(split)
        wanted = range(len(targets)) if indices is None else np.sort(indices).tolist()
        known = self._decoded.setdefault((split, size), {})
        if missing := [index for index in wanted if index not in known]:
            fresh = self._source.load(split, size, np.array(missing), progress)
            known |= dict.fromkeys(missing)
            known |= zip(fresh.indices.tolist(), fresh.pixels, strict=True)
        kept = np.array([index for index in wanted if known[index] is not None], np.int64)
        pixels = np.array([known[index] for index in kept.tolist()], np.uint8)
        return Dataset(pixels.reshape(-1, size, size, 3), targets[kept], self.labels, kept)


@cache
def open_data(spec: str, state: Path = DEFAULT_STATE) -> LabData:
    """The value of `--data`, opened once in each process."""
    return LabData(open_source(spec, state))
