"""The one reader of what people list in files: class lists, label files and sheets."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from coinfer.core.labels import label_key
from coinfer.core.text import read_text
from coinfer.errors import InvalidInput

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_SPACE = " \t\r\n\xa0\u3000\u200b\ufeff\x1a"
_SAMPLED_LINES = 200
_EXCEL_DIGITS = 15
_NAME = r"(class|label|category)([ _]?name)?|name"
_NAMES = r"class(es)?|(class|label|category)[ _]?names?|labels|names|categories"
_BESIDE_NAME = r"(alias|synonym|other[ _]name).*|((class|label)[ _]?)?(id|index|number|no\.?)"
_KINDS = r"classes|categories|types|(class|label) list"
_CATCH_ALL = r"other|mixed|multiple|several|both|various|misc\w*|rare|remaining|un(known|specified)"
"""As in `other types`, which may well be a class."""
_NO_CLASS = rf"(?=.*\s)(?!.*\b({_CATCH_ALL})\b)"
_TITLE = re.compile(rf".*:|{_NO_CLASS}.*\b({_KINDS})\b.*")
_TITLE_IF_APART = re.compile(rf"{_NO_CLASS}.*\blabels\b.*")
_MAY_BE_TITLE = re.compile(rf"(?=.*\s).*\b(labels|{_KINDS})\b.*")


class Line(NamedTuple):
    number: int
    """The number under which an editor shows it."""
    cells: list[str]
    text: str = ""
    """As written, with its quotes and separators. Only a list in a text file has it."""
    separator: str = ""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def read_tabs(path: Path, separators: str = "\t;,|", wrapped: bool = True) -> dict[str, list[Line]]:
    """The lines that are not blank, for each worksheet. A text file is one with no name.

    With `wrapped`, a cell in quotes may run over several lines.
    """
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _worksheets(path)
    try:
        lines = _split(re.split(r"\r\n|\r|\n", read_text(path)), separators, wrapped)
        return {"": [line for line in lines if any(line.cells)]}
    except csv.Error as error:
        raise InvalidInput(
            f"{path} is not a table ({error}); look for an unclosed quote"
        ) from error


def read_list(path: Path, name_first: bool = False) -> list[Line]:
    """The lines of a list of classes, less its title and its header.

    `name_first` moves the column that a header calls the name to the front.
    """
    lines = next(iter(read_tabs(path, "\t;,", wrapped=False).values()), [])
    lines = [line for line in lines if not line.cells[0].startswith(("# ", "```"))]
    for position, line in enumerate(lines[:5]):
        above = lines[:position]
        has_title = all(" " in each.filled[0] or each.filled[0].endswith(":") for each in above)
        is_apart = not above or (has_title and line.number > above[-1].number + 1)
        if (is_apart or len(line.filled) > 1) and _is_header(line.filled):
            rows = [each for each in lines[position:] if each.filled != line.filled]
            return [_name_first(row, line) for row in rows] if name_first else rows
    if len(lines) < 2:
        return lines
    first, *rest = lines
    gaps = [b.number > a.number + 1 for a, b in zip(lines, rest, strict=False)]
    text = label_key(first.filled[0]) if len(first.filled) == 1 else ""
    if _TITLE.fullmatch(text) or (gaps[0] and not all(gaps) and _TITLE_IF_APART.fullmatch(text)):
        return rest
    stands_apart = gaps[0] and len(gaps) > 1 and not any(gaps[1:]) and " " in text
    if stands_apart or _MAY_BE_TITLE.fullmatch(text):
        raise InvalidInput(
            f"{first.filled[0][:60]!r} in {path} may be a title or a class; "
            "put '# ' before a title, or a line `class` above the first class"
        )
    return lines


def cell_text(cell: object) -> str:
    """A cell of any file as text."""
    if isinstance(cell, float) and abs(cell) >= 10**_EXCEL_DIGITS:
        # A spreadsheet has lost the last digits of such a number, and this form shows that.
        return f"{cell:.{_EXCEL_DIGITS - 1}E}"
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    text = "" if cell is None else str(cell).strip(_SPACE)
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def _name_first(line: Line, header: Line) -> Line:
    keys = map(label_key, header.cells)
    place = next(n for n, key in enumerate(keys) if key and not re.fullmatch(_BESIDE_NAME, key))
    return line._replace(cells=line.cells[place:] + line.cells[:place])


def _is_header(cells: Sequence[str]) -> bool:
    """`label` and `name` may be classes, so they are a header only beside `id` or `aliases`."""
    keys = [label_key(cell) for cell in cells]
    names = [key for key in keys if not re.fullmatch(_BESIDE_NAME, key)]
    pattern = _NAMES if len(keys) == 1 else f"{_NAMES}|{_NAME}"
    return len(names) == 1 and bool(re.fullmatch(pattern, names[0]))


def _split(texts: list[str], separators: str, wrapped: bool) -> Iterator[Line]:
    if stated := re.fullmatch(r'"?sep=(.)"?[\s,;]*', texts[0], re.IGNORECASE):
        texts, separators = ["", *texts[1:]], stated[1]

    def rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
        blocks = [(f"{line}\n" for line in lines)] if wrapped else ([line] for line in lines)
        for block in blocks:
            yield from csv.reader(block, delimiter=separator, skipinitialspace=True)

    def fit(separator: str) -> int:
        """The lines that it divides, and once more those that it divides alike."""
        sample = rows((text for text in texts if not text.startswith("#")), separator)
        widths = Counter(len(row) for row in islice(sample, _SAMPLED_LINES) if len(row) > 1)
        return widths.total() + max(widths.values(), default=0)

    def quotes_left(separator: str) -> int:
        return sum(cell.count('"') for row in islice(rows(texts, separator), 1) for cell in row)

    separator = max(separators, key=lambda each: (fit(each), -quotes_left(each)))
    for number, row in enumerate(rows(texts, separator), 1):
        text = "" if wrapped else texts[number - 1].strip(_SPACE)
        yield Line(number, list(map(cell_text, row)), text, separator)


def _worksheets(path: Path) -> dict[str, list[Line]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        tabs = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise InvalidInput(
            f"{path} is not a readable workbook; save it again, with no password, or as CSV"
        ) from error
    found = {}
    for name, rows in tabs.items():
        lines = (Line(number, list(map(cell_text, row))) for number, row in enumerate(rows, 1))
        if filled := [line for line in lines if any(line.cells)]:
            found[name] = filled
    return found
