"""Overall progress on standard error: a bar on a terminal, and occasional lines in a log."""

import time
from collections.abc import Sequence
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_SECONDS_BETWEEN_LINES = 10


class Meter:
    def __init__(self, names: Sequence[str], costs: Sequence[float]) -> None:
        self._names = names
        self._weights = [cost / sum(costs) for cost in costs]
        self._shares = [0.0] * len(names)
        self._done = 0.0
        self._next_line = 0.0
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            disable=not self._console.is_terminal,
            redirect_stdout=False,
        )
        self._row = self._bar.add_task("", total=1)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        elif kind is None:
            self._console.print("100% done")

    def update(self, index: int, share: float) -> None:
        if self._shares[index] == 1:
            return
        self._done += (share - self._shares[index]) * self._weights[index]
        self._shares[index] = share
        self._bar.update(self._row, completed=self._done, description=self._names[index])
        if not self._console.is_terminal and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            self._console.print(f"{self._done:4.0%} {self._names[index]}")
