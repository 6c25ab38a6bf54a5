"""What a cell means: no value, one label, several, or an id that a spreadsheet has damaged."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from coinfer.core.labels import label_key, tidy_label
from coinfer.datasets.options import NO_COLUMN, DataOptions
from coinfer.datasets.source import SPLIT_NAMES
from coinfer.errors import InvalidInput

_NO_VALUE = {"", "n/a", "#n/a", "nan", "null", "<na>", "?"}
_NO_VALUE |= {"#ref!", "#value!", "#name?", "#div/0!", "#num!"}
_NOT_AVAILABLE = ("NA", "na")
"""`Na` is sodium."""
_DASHES = {"-", "–", "—", "−"}
_UNLABELLED = re.compile(r"(no[ _-]?|un|not[ _-]?)(label(l?ed|s)?|annotat(ed|ions?))|unsorted")
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)|\d[.,]\d+E\+\d+")
_PADDED = re.compile(r"\d{6}0{6,}")
"""A rounded id, once the cell was formatted as a number again."""
_LIST = re.compile(r"""(?:\{\s*["']\w+["']\s*:\s*)?\[(.*)\]\s*\}?|\{(.*,.*)\}|\((["'].*)\)""")
_SURE_SEPARATORS = r"\s*(?:[|;\t，；、]|,(?=\S))\s*"
_BESIDE_DECIMALS = r"\s*(?:[|;\t，；、]|(?!(?<=\d),\d),(?=\S))\s*"
_LONGEST_SCALE = 6
"""Grades from 0 to 5."""
_HALF_STEP = re.compile(r"\d+,(5|25|75)")
_GLEASON = re.compile(r"\d ?\+ ?\d")
_ANY_PLUS = r"\s*\+\s*(?=\w)"
"""Scores such as `G3+G4` combine freely, so this divides only what are classes by themselves."""
_WORDS = r"\s*(?:[/&]|(?<![\d ])\+|(?<!\d) \+)\s*|\s+and\s+"
_LOOSE_SEPARATORS = (r"\s*,\s+", _WORDS, _ANY_PLUS, r"(?<!\s\+)\s+(?!\+\s)")
"""A class's own name may hold these."""


def cell_value(text: str, dash: str = "") -> str:
    """Blank for the ways in which tables say "no value". pandas writes 1 as 1.0 beside those."""
    if text.casefold() in _NO_VALUE or text in _NOT_AVAILABLE:
        return ""
    return dash if text in _DASHES else re.sub(r"^(-?\d+)[.,]00?$", r"\1", text)


def is_unlabelled(label: str) -> bool:
    """Whether it is the name under which a labelling tool keeps what nobody has labelled."""
    return bool(_UNLABELLED.fullmatch(label_key(label)))


def label_values(cells: Sequence[str], place: object) -> list[str]:
    """A column of labels, blank where a cell says that there is none."""
    values = [cell_value(cell, dash="-") for cell in cells]
    distinct = set(values)
    if "-" in distinct and len(distinct - {"-", ""}) > 1 and not any(map(_is_plus, distinct)):
        raise InvalidInput(
            f"the label '-' in {place} may be a class or stand for no label; "
            "give that class a name, or leave those cells blank"
        )
    # Beside 0 and beside names, −1 means "not known". Beside 1 alone, or on a scale, it is a class.
    others = distinct - {"-1", ""}
    is_class = (others and others <= {"1", "+1"}) or any(re.fullmatch(r"-\d+", x) for x in others)
    blanks = set() if is_class else {"-1"}
    if not {"label", "labeled", "labelled"} & set(map(label_key, distinct)):
        blanks |= set(filter(is_unlabelled, distinct))
    return ["" if value in blanks else value for value in values]


def _is_plus(label: str) -> bool:
    return set(label) == {"+"}


def holds_splits(column: str, cells: Sequence[str]) -> bool:
    """A column called `set` or `dataset` may hold something else."""
    return column.lower() == "split" or any(label_key(cell) in SPLIT_NAMES for cell in set(cells))


def split_values(cells: Sequence[str], numbers: Iterable[int], place: object) -> list[str]:
    """A column of splits, blank where a row states none."""
    values = list(map(cell_value, cells))
    for number, value in zip(numbers, values, strict=False):
        if value and label_key(value) not in SPLIT_NAMES:
            raise InvalidInput(
                f"row {number} of {place} has the split {value[:40]!r}; write train, val or "
                f"test, or give --split-column {NO_COLUMN}"
            )
    return [SPLIT_NAMES.get(label_key(value), "") for value in values]


def check_ids(ids: Sequence[str], place: object) -> None:
    """Refuse ids that a spreadsheet has rounded, as several patients would become one."""
    distinct = set(ids) - {""}
    if any(map(_ROUNDED.fullmatch, distinct)) or (
        len(distinct) > 1 and all(map(_PADDED.fullmatch, distinct))
    ):
        raise InvalidInput(
            f"the group ids in {place} were rounded, as Excel does to long numbers (2.04E+11), so "
            "patients would merge; export that column as text, or give --group-column none"
        )


def split_cells(cells: Iterable[str], options: DataOptions) -> dict[str, tuple[str, ...]]:
    """The labels in each distinct cell of a column.

    A space or a slash divides a cell only where the rest of the column shows its parts to be
    classes, so `guinea pig` is one label, and `rust scab` is two beside `rust` and `scab`.
    """
    whole: dict[str, tuple[str, ...]] = {
        cell: (tidy_label(cell),) if cell else () for cell in cells
    }
    if options.several_labels == "keep":
        return whole
    sure = _BESIDE_DECIMALS if _has_decimal_commas(set(whole)) else _SURE_SEPARATORS
    found = {cell: _parts(cell, sure) for cell in whole}
    for separator in _LOOSE_SEPARATORS:
        alone = {label_key(parts[0]) for parts in found.values() if len(parts) == 1}
        tried = {
            cell: _parts(parts[0], separator) for cell, parts in found.items() if len(parts) == 1
        }
        keys = {cell: [*map(label_key, parts)] for cell, parts in tried.items()}
        is_comma = separator == _LOOSE_SEPARATORS[0]
        throughout = separator != _ANY_PLUS and _are_combinations(list(keys.values()), is_comma)
        for cell, parts in tried.items():
            known = (any if is_comma else all)(key in alone for key in keys[cell])
            if len(parts) > 1 and (known or (throughout and not _GLEASON.fullmatch(cell))):
                found[cell] = parts
    return found


def _has_decimal_commas(cells: set[str]) -> bool:
    """Whether every comma between digits makes a half step, and lists are less likely.

    Where all their parts are classes too, they must be several, and fill most of a long scale.
    """
    numbers = {number for cell in cells for number in re.findall(r"\d+(?:,\d+)*", cell)}
    steps = {number for number in numbers if "," in number}
    are_pairs = all(numbers.issuperset(step.split(",")) for step in steps)
    whole = numbers - steps
    is_sparse = len(steps) == 1 or (len(whole) > _LONGEST_SCALE and 2 * len(steps) <= len(whole))
    return all(map(_HALF_STEP.fullmatch, steps)) and not (are_pairs and is_sparse)


def _parts(cell: str, separator: str) -> tuple[str, ...]:
    if listed := _LIST.fullmatch(cell):
        inside = next(filter(None, listed.groups()), "")
        quoted = [name for _, name in re.findall(r"""(["'])(.*?)\1""", inside)]
        names = quoted or inside.split(",")
    else:
        names = re.split(separator, cell)
    return tuple(dict.fromkeys(filter(None, map(tidy_label, names))))


def _are_combinations(cells: list[list[str]], is_comma: bool) -> bool:
    """Whether a column's cells are made of few parts, which come in any number and position."""
    positions = defaultdict(set)
    for parts in cells:
        for position, part in enumerate(parts):
            positions[part].add(position)
    moving = sum(len(seen) > 1 for seen in positions.values())
    if is_comma:
        return moving > 0
    return len(cells) > len(positions) and 2 * moving >= len(positions) > 0
