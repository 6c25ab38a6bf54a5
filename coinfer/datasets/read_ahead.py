"""Reading images case by case from data that can only be read in ascending order, as Parquet."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

_FIRST_IMAGES, _MOST_IMAGES, _GROWTH = 16, 4096, 4
_MOST_BYTES = 64_000_000


@dataclass(frozen=True)
class NamedImage:
    """An image that has no file of its own. The SDK takes it as it takes an open file."""

    name: str
    read: Callable[[], bytes]


class ReadAhead:
    """Images by position. One pass over the data reads as many as a budget of memory allows."""

    def __init__(
        self, read: Callable[[list[int]], Iterable[tuple[str, bytes]]], order: Iterable[int]
    ) -> None:
        """`read` gives the names and files at positions. `order` has each that is wanted, once."""
        self._read, self._order = read, list(order)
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
            self._held = dict(zip(indices, self._read(indices), strict=True))
            largest = max(len(content) for _, content in self._held.values())
            fitting = _MOST_BYTES // (largest + 1) + 1
            self._window = min(fitting, _GROWTH * self._window, _MOST_IMAGES)
        self.names[index], content = self._held[index]
        return NamedImage(self.names[index], lambda: content)
