"""Tables for standard output and progress for standard error. Users' text stays text in both."""

import csv
import io
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from coinfer.core.text import printable

_LOG_SECONDS = 5.0
_PIPE_WIDTH = 10_000
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def missing_lines(reply: Mapping[str, Any]) -> list[str]:
    """All the clients and classes that a gateway's reply calls missing."""
    clients, classes = (", ".join(reply[f"missing_{kind}"]) for kind in ("clients", "classes"))
    lines = []
    if clients:
        lines.append(f"Missing since the last calibration: {clients}")
    if classes:
        lines.append(f"Classes that no ready client holds now: {classes}")
    return [printable(line) for line in lines]


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(Text(printable(header)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(table)


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """No cell runs as a formula, and accents survive Excel, which needs a byte order mark."""

    def inert(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        return "'" * cell.lstrip().startswith(_FORMULA_STARTS) + printable(cell)

    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerows(map(inert, row) for row in rows)
    text = buffer.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


@contextmanager
def progress(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields `update(share_done, note)`: a bar on a terminal, and a line now and then in a log."""
    if sys.stderr.isatty():
        note = TextColumn("{task.description}", markup=False)
        columns = title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), note
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=1)
            yield lambda done, note: bar.update(task, completed=done, description=printable(note))
        return
    last = time.monotonic()

    def update(done: float, note: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _LOG_SECONDS:
            last = time.monotonic()
            print(f"{title}: {done:.0%} {printable(note)}", file=sys.stderr, flush=True)

    yield update
