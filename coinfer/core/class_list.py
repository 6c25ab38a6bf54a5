"""The classes that an operator has fixed for a network, and the other names of each."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from coinfer.core.declarations import check_text
from coinfer.core.labels import label_key, tidy_label
from coinfer.core.text import read_text
from coinfer.errors import InvalidInput

_MOST_BYTES = 4_000_000
_HEADER = re.compile(r"(class|class[ _]?name|name|label)(e?s)?(,(alias|synonym|other name).*)?")


class ClassList:
    def __init__(self, rows: Iterable[Sequence[str]]) -> None:
        """Each row is a class's name, and then its aliases."""
        self.aliases: dict[str, tuple[str, ...]] = {}
        self._names: dict[str, str] = {}
        for row in rows:
            name, *others = (tidy_label(check_text("class", label, 255)) for label in row)
            for label in (name, *others):
                if (owner := self._names.setdefault(label_key(label), name)) != name:
                    raise InvalidInput(f"{label!r} names both {owner!r} and {name!r}; keep one")
            self.aliases[name] = (*self.aliases.get(name, ()), *others)

    def name_of(self, label: str) -> str | None:
        """The class that a label stands for, in the list's spelling."""
        return self._names.get(label_key(label))


def read_class_list(path: Path) -> ClassList:
    """A CSV file with one class a line, or JSON: a list of names, or names with their aliases."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InvalidInput(f"it is over {_MOST_BYTES / 1e6:g} MB; give the classes alone")
        text = read_text(path)
        is_json = path.suffix.lower() == ".json"
        classes = ClassList(_json_rows(text) if is_json else _csv_rows(text))
    except OSError as error:
        cause = f"{error.strerror}; check --classes"
    except (csv.Error, ValueError, RecursionError) as error:
        cause = f"{error}; mend that"
    except InvalidInput as error:
        cause = str(error)
    else:
        if classes.aliases:
            return classes
        cause = "it names no class; write one a line, with its aliases after commas"
    raise InvalidInput(f"the class list {str(path)!r} cannot be used: {cause}")


def _csv_rows(text: str) -> list[list[str]]:
    lines = [line for line in io.StringIO(text, newline=None) if not line.startswith("#")]
    # Excel separates by semicolons in much of Europe, and a name may then hold a comma.
    unquoted = re.sub(r'"[^"]*"', "", "".join(lines))
    delimiter = next((mark for mark in "\t;" if mark in unquoted), ",")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = [cells for row in reader if (cells := [cell for cell in row if cell.strip()])]
    if rows and _HEADER.fullmatch(",".join(map(label_key, rows[0]))):
        del rows[0]
    if colon := next((row[0] for row in rows if ": " in row[0] and ": " in unquoted), None):
        raise InvalidInput(
            f"{colon!r} may be one name or two; put aliases after commas, or the name in quotes"
        )
    return rows


def _json_rows(text: str) -> list[list[str]]:
    content = json.loads(text)
    if isinstance(content, list) and all(isinstance(name, str) for name in content):
        return [[name] for name in content]
    if isinstance(content, dict) and all(
        isinstance(others, list) and all(isinstance(other, str) for other in others)
        for others in content.values()
    ):
        return [[name, *others] for name, others in content.items()]
    raise InvalidInput('write it as ["cat", "dog"] or {"cat": ["cats"], "dog": []}')
