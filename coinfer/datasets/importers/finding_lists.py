"""A list of findings in each cell: `a|b`, `a; b`, `a, b`, or a JSON or Python list."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from coinfer.core.findings import MOST_FINDINGS, NO_FINDING, means_none
from coinfer.core.labels import LabelSpace, tidy_label
from coinfer.datasets.importers.cells import cell_value, is_unlabelled, split_cells
from coinfer.datasets.importers.findings import (
    Names,
    Statements,
    check_blanks,
    check_count,
)
from coinfer.datasets.options import DataOptions
from coinfer.datasets.table import SEPARATOR
from coinfer.errors import InvalidInput

_BRACKETS = re.compile(r"""\[(.*)\]|\{(.*)\}|\((["'].*|)\)""")
_QUOTED = re.compile(r"""(?:^|(?<=[\s,(]))(["'])(.*?)\1(?=[\s,)]|$)""")
_CURLY = re.compile(r"(?:(?<=[\[,])|(?<=, ))[‘’‚“”„]|[‘’“”](?=\s*[,\]])")
"""Quotes around a name in a list, as autocorrect leaves them."""
_COMMA = re.compile(r",(?![^(]*\))")
_MOST_WORDS = 50 * MOST_FINDINGS
_NOT_KNOWN = {"-1", "−1", "?", "unknown", "not known"}


def read_lists(
    columns: Mapping[str, Sequence[str]], splits: Sequence[str], options: DataOptions, place: object
) -> Statements:
    """A row has the findings of all these columns, and lacks every other."""
    what = f"the column {next(iter(columns))!r} of {place}"
    cells = {cell for own in columns.values() for cell in own}
    # Free text is refused before each of its cells is taken apart.
    if len(set(re.findall(r"\w+", " ".join(cells)))) > _MOST_WORDS:
        check_count(sorted(cells), what)
    names = names_in(cells, options, what)
    found = LabelSpace(name for own in names.values() for name in own if not means_none(name))
    check_count(found.labels, what)
    rows = list(zip(*columns.values(), strict=True))
    labels = [tuple(dict.fromkeys(name for cell in row for name in names[cell])) for row in rows]
    if not any(means_none(name) for own in names.values() for name in own):
        blanks = {cell for cell in cells if not cell_value(cell) and cell not in _NOT_KNOWN}
        is_blank = [blanks.issuperset(row) for row in rows]
        check_blanks(is_blank, splits, what, f"write `{NO_FINDING}` where an image has none")
    return Statements([*columns], labels, [()] * len(rows))


def names_in(cells: Collection[str], options: DataOptions, place: object) -> dict[str, Names]:
    """The findings in each distinct cell: `NO_FINDING` for an empty list, and none for a blank."""
    found: dict[str, Names] = {}
    plain = {}
    has_lists = any(map(_BRACKETS.fullmatch, cells))
    for cell in cells:
        text = cell_value(_CURLY.sub("'", cell) if cell.startswith("[") else cell)
        # Among Python's lists, `None` is a missing one.
        if not text or (has_lists and text == "None"):
            found[cell] = ()
        elif means_none(text):
            found[cell] = (text,)
        elif not (inside := _BRACKETS.fullmatch(text)):
            plain[cell] = text
        elif (names := _quoted(text, content := inside[inside.lastindex or 0], place)) is None:
            plain[cell] = content
        else:
            found[cell] = tuple(filter(None, map(tidy_label, names))) or (NO_FINDING,)
    # Where a bar or a semicolon divides the lists, a comma may be part of a name.
    if options.several_labels != "keep" and not any(re.search("[|;]", t) for t in plain.values()):
        plain = {cell: _COMMA.sub(SEPARATOR, text) for cell, text in plain.items()}
    parts = split_cells(plain.values(), options)
    found |= {cell: parts[text] for cell, text in plain.items()}
    # A list that is typed as a sentence ends with a full stop.
    known = LabelSpace(name for names in found.values() for name in names)
    bare = {name: name[:-1] for names in found.values() for name in names if name.endswith(".")}
    bare = {name: stem for name, stem in bare.items() if known.positions([stem])[0] >= 0}
    return {cell: tuple(bare.get(n, n) for n in own if is_name(n)) for cell, own in found.items()}


def is_name(text: str) -> bool:
    """False for the ways to say that nothing is known."""
    return bool(cell_value(text)) and not is_unlabelled(text) and text.lower() not in _NOT_KNOWN


def _quoted(cell: str, content: str, place: object) -> list[str] | None:
    """The names in a list, or None if they have no quotes."""
    value = None
    with suppress(ValueError, RecursionError):
        value = json.loads(cell)
    # Label Studio writes {"choices": ["a", "b"]}.
    if isinstance(value, dict) and len(value) == 1:
        [value] = [inner if isinstance(inner, list) else value for inner in value.values()]
    if isinstance(value, list) and all(type(name) in (str, int, float) for name in value):
        return [cell_value(str(name)) or "?" for name in value if name != ""]
    if value or re.search(r"""["']\s*:|[\[{]""", content):
        raise InvalidInput(
            f"{place} has {cell[:60]!r}, which is no list of names; write such cells as a|b, or "
            "give each finding a column of 0 and 1"
        )
    names = [name for _, name in _QUOTED.findall(content)]
    return names if names or not content.strip() else None
