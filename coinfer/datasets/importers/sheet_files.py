"""CSV, TSV, Excel and JSON Lines files, as named columns of text."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coinfer.core.labels import column_key
from coinfer.core.rows import WORKBOOK_SUFFIXES, Line, cell_text, read_tabs
from coinfer.core.text import read_text
from coinfer.datasets.importers.columns import usual
from coinfer.errors import InvalidInput
from coinfer.images.files import has_image_suffix

_JSON_LINES = (".jsonl", ".ndjson")
SHEET_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES, *_JSON_LINES)
MOST_BYTES = 200_000_000
_FIRST_ROWS = 30
_MOST_SHEETS = 8
"""More sheets than this in a folder below the top are sidecars of its images."""

_Rows = list[tuple[int, list[str]]]
"""Cells, after the number under which an editor shows their row."""


@dataclass(frozen=True)
class Sheet:
    path: Path
    tab: str
    """The worksheet, in a workbook that has several."""
    columns: dict[str, list[str]]
    numbers: list[int]
    """Each row's number in an editor."""
    overlong: list[int]
    """The numbers of rows with more cells than the header."""

    def __str__(self) -> str:
        return repr(str(self.path)) + (f" (worksheet {self.tab!r})" if self.tab else "")

    def place(self, number: int) -> str:
        return f"{self.path.name}{self.tab and ' ' + self.tab} row {number}"


def find_sheets(folder: Path, files: Sequence[Path]) -> list[Path]:
    """The sheets at the top, up to two folders down, or named as Hugging Face names them."""
    by_folder = defaultdict(list)
    for path in files:
        # Competitions give an example of an entry, whose labels are all made up.
        wanted = not path.name.startswith("~$") and "submission" not in path.name.lower()
        if wanted and path.suffix.lower() in SHEET_SUFFIXES:
            by_folder[path.parent].append(path)
    return [
        path
        for parent, paths in by_folder.items()
        for path in paths
        if folder == parent
        or path.stem.lower() == "metadata"
        or (folder in parent.parents[:2] and len(paths) <= _MOST_SHEETS)
    ]


def read_sheets(path: Path) -> list[Sheet]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InvalidInput(f"{path} is over {MOST_BYTES / 1e6:g} MB; remove unused columns")
        if path.suffix.lower() in _JSON_LINES:
            return [_json_lines(path, read_text(path))]
        tabs = read_tabs(path)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read ({error.strerror}); check it") from error
    return [_sheet(path, tab * (len(tabs) > 1), lines) for tab, lines in tabs.items()]


def _text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    # `coinfer predict --csv` guards a cell that would run as a formula.
    return re.sub(r"^'(?=\s*[=+\-@＝＋－＠])", "", cell_text(cell))


def _json_lines(path: Path, text: str) -> Sheet:
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            if _text(line):
                records[number] = {**json.loads(line)}
        except (ValueError, TypeError, RecursionError) as error:
            raise InvalidInput(
                f"line {number} of {path} is not a JSON object; write one object on each line"
            ) from error
    names = dict.fromkeys(name for record in records.values() for name in record)
    columns = {name: [_text(record.get(name)) for record in records.values()] for name in names}
    return Sheet(path, "", columns, list(records), [])


def _sheet(path: Path, tab: str, lines: list[Line]) -> Sheet:
    rows = [(line.number, list(map(_text, line.cells))) for line in lines]
    start = _header_row(rows)
    if start is None:
        rows = [row for row in rows if sum(map(bool, row[1])) > 1 or has_image_suffix(row[1][0])]
        width = max((len(cells) for _, cells in rows), default=0)
        header = ["file", "label"] if width == 2 else [""] * width
    else:
        header = rows[start][1]
        # Sheets that were joined end to end repeat their header.
        rows = [row for row in rows[start:] if row[1] != header and not _is_comment(row[1])]
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(header):
        cells = [row[position] if position < len(row) else "" for _, row in rows]
        if name or any(cells):
            columns[name if name and name not in columns else f"{name} {position + 1}".strip()] = (
                cells
            )
    overlong = [number for number, cells in rows if any(cells[len(header) :])]
    return Sheet(path, tab, columns, [number for number, _ in rows], overlong)


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("# ", "```")) and not has_image_suffix(cells[0])


def _header_row(rows: _Rows) -> int | None:
    """Below any title: the row with the most usual names, or else the first full one."""
    first = [cells for _, cells in rows[:_FIRST_ROWS]]
    data = next((n for n, cells in enumerate(first) if any(map(has_image_suffix, cells))), None)

    def likeness(position: int) -> tuple[int, int]:
        cells = first[position]
        known = sum(bool(usual(role, cells)) for role in ("file", "label"))
        return known * (sum(map(bool, cells)) > 1), sum(bool(column_key(cell)) for cell in cells)

    best = max(range(len(first) if data is None else data), key=likeness, default=None)
    return None if best is None or (data is not None and likeness(best)[1] < 2) else best
