"""Reading images case by case from data that can only be read in ascending order, as Parquet."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from coinfer.datasets.source import Source, Split

_FIRST_IMAGES, _MOST_IMAGES, _GROWTH = 16, 4096, 4
_MOST_BYTES = 64_000_000


@dataclass(frozen=True)
class NamedImage:
    """An image that has no file of its own. The SDK takes it as it takes an open file."""

    name: str
    read: Callable[[], bytes]


class ReadAhead:
    """The images of a split. One pass over the data reads as many as a budget of memory allows."""

    def __init__(self, source: Source, split: Split, order: Iterable[int]) -> None:
        """`order` has each position that will be asked for, once."""
        self._source, self._split, self._order = source, split, list(order)
        self._turns = {index: turn for turn, index in enumerate(self._order)}
        self._held: dict[int, tuple[str, bytes]] = {}
        self._window = _FIRST_IMAGES
        self.names: dict[int, str] = {}
        """Of those that have been asked for."""

    def images(self, indices: Iterable[int]) -> Iterator[NamedImage]:
        """Nothing is read until the first is wanted."""
        return map(self._image, indices)

    def _image(self, index: int) -> NamedImage:
        if index not in self._held:
            turn = self._turns[index]
            indices = sorted(self._order[turn : turn + self._window])
            files = self._source.encoded(self._split, np.array(indices))
            self._held = dict(zip(indices, files, strict=True))
            largest = max(len(content) for _, content in self._held.values())
            fitting = _MOST_BYTES // (largest + 1) + 1
            self._window = min(fitting, _GROWTH * self._window, _MOST_IMAGES)
        self.names[index], content = self._held[index]
        return NamedImage(self.names[index], lambda: content)
