"""The classes that an operator has fixed for a network, and the other names of each."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from coinfer.core.declarations import check_text
from coinfer.core.labels import label_key, tidy_label
from coinfer.core.rows import Line, read_list
from coinfer.core.text import read_text
from coinfer.errors import InvalidInput

_MOST_BYTES = 4_000_000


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

    @cached_property
    def content(self) -> bytes:
        """The list as it travels between services."""
        return json.dumps(self.aliases).encode()

    @classmethod
    def from_content(cls, content: bytes) -> Self:
        return cls(_json_rows(content.decode()))


def read_class_list(path: Path) -> ClassList:
    """A file with one class a line, or JSON: a list of names, or names with their aliases."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InvalidInput(f"it is over {_MOST_BYTES / 1e6:g} MB; give the classes alone")
        is_json = path.suffix.lower() == ".json"
        classes = ClassList(
            _json_rows(read_text(path)) if is_json else _rows(read_list(path, name_first=True))
        )
    except OSError as error:
        cause = f"{error.strerror}; check its path"
    except (ValueError, RecursionError) as error:
        cause = f"{error}; mend that"
    except InvalidInput as error:
        cause = str(error)
    else:
        if classes.aliases:
            return classes
        cause = "it names no class; write one a line, with its aliases after commas"
    raise InvalidInput(f"the class list {str(path)!r} cannot be used: {cause}")


def _rows(lines: list[Line]) -> list[list[str]]:
    lines = [line for line in lines if not line.text.startswith("#")]
    texts = [re.sub(r'"[^"]*"', "", line.text) for line in lines]
    separator = lines[0].separator if lines else ""
    # A spreadsheet puts its separator on every line, and leaves the others in names unquoted.
    is_regular = all(separator in line.text for line in lines)
    others = "" if is_regular else "\t;,".replace(separator, "")
    for line, unquoted in zip(lines, texts, strict=True):
        if '"' in unquoted and re.search(r'(^|[\t;,])\s*"', unquoted):
            raise InvalidInput(f"line {line.number} has an unclosed quote; close it")
        if any(mark in unquoted for mark in (": ", *others)):
            raise InvalidInput(
                f"{line.text[:60]!r} in line {line.number} may be one name or two; put aliases "
                "after commas in every line, or the name in quotes"
            )
    return [line.filled for line in lines]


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
