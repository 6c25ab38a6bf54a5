"""A column for each finding, with 1 for present, 0 for absent and −1 for not known."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

from coinfer.core.findings import NO_FINDING, means_none
from coinfer.core.labels import label_key, listed, tidy_label
from coinfer.datasets.importers.cells import cell_value, is_unlabelled
from coinfer.datasets.importers.findings import (
    Names,
    Statements,
    check_blanks,
    check_count,
)
from coinfer.errors import InvalidInput

PREFIX = "finding: "
"""Before a column's name, it says that this is a finding, whatever the name."""
YES, NO, UNKNOWN, BLANK = "1", "0", "-1", ""
_TRUTHS = {
    **{"true": "false", "wahr": "falsch", "vrai": "faux", "verdadero": "falso", "vero": "falso"},
    **{"verdadeiro": "falso", "waar": "onwaar", "prawda": "fałsz", "истина": "ложь"},
}
"""Excel saves them in its own language."""
_MARKS = {
    **dict.fromkeys(("1", "yes", "y", "t", "x", "+", "present", "positive", "pos"), YES),
    **dict.fromkeys((*_TRUTHS, *"✓✔☑☒✅√"), YES),
    **dict.fromkeys(("0", "no", "n", "f", "absent", "negative", "neg"), NO),
    **dict.fromkeys((*_TRUTHS.values(), "☐"), NO),
    **dict.fromkeys(("-1", "?", "n/a", "unknown", "not known", "uncertain", "unsure"), UNKNOWN),
}
_NEGATIVE = re.compile(r"[−–](.*)|\((1[.,0]*)\)|(1[.,0]*)-")
"""A number format may write -1 in brackets, or with its sign last."""


def mark_in(cell: str) -> str | None:
    """None for a cell that holds something else."""
    key = label_key(cell).removesuffix("\N{VARIATION SELECTOR-16}")
    if negative := _NEGATIVE.fullmatch(key):
        key = negative.expand(r"-\1\2\3")
    with suppress(ValueError):
        key = f"{float(key.replace(',', '.')):g}"
    return _MARKS.get(key, None if cell_value(cell) else BLANK)


def finding_of(column: str) -> str:
    is_declared = column.lower().startswith(PREFIX.strip())
    return tidy_label(column.partition(":")[2] if is_declared else column)


def read_marks(
    columns: Mapping[str, Sequence[str]],
    chosen: Sequence[str],
    sites: Sequence[str],
    splits: Sequence[str],
    place: object,
) -> Statements:
    """The findings of the `chosen` columns. All `columns` have a say in what a blank means."""
    marks = {name: _marks(cells) for name, cells in columns.items()}
    findings = {n: finding_of(n) for n in chosen if not (is_unlabelled(n) or means_none(n))}
    check_count(findings.values(), place)
    is_blank = [not any(row) for row in zip(*marks.values(), strict=True)]
    counts = {
        name: Counter(cell for cell, blank in zip(cells, is_blank, strict=True) if not blank)
        for name, cells in marks.items()
        if any(cells)
    }
    _check_style(counts, is_blank, splits, place)
    is_sparse = _lists_mentions(counts)
    # A row of blanks is one that nobody has labelled, except where blanks are the usual mark.
    given = {split for split, blank in zip(splits, is_blank, strict=True) if not blank}
    is_skipped = [
        blank and not (is_sparse and split in given)
        for blank, split in zip(is_blank, splits, strict=True)
    ]
    notes, idle = [], []
    for name in findings:
        own = counts.get(name, Counter())
        is_gap = not is_sparse and own[NO] > 0
        marks[name] = _filled(marks[name], UNKNOWN if is_gap else NO, sites)
        idle += [name] * (not own[YES] + own[NO])
        if is_gap and own[BLANK]:
            notes.append(
                f"the column {name!r} of {place} has {own[BLANK]} blank cells beside its 0s, "
                "which count as not known; write 0 in them if the finding is absent"
            )
    if idle and len(idle) < len(findings):
        notes.append(f"{place} marks no image for {listed(idle)}, so it does not label them")

    @cache
    def said(row: Names) -> tuple[Names, Names]:
        cells = dict(zip(chosen, row, strict=True))
        present = tuple(findings[name] for name in findings if cells[name] == YES)
        unknown = tuple(findings[name] for name in findings if cells[name] == UNKNOWN)
        ticked = [name for name in chosen if cells[name] == YES]
        if len(unknown) == len(findings) or (not present and any(map(is_unlabelled, ticked))):
            return (), ()
        return (*filter(means_none, ticked), *present) or (NO_FINDING,), unknown

    rows = zip(zip(*(marks[name] for name in chosen), strict=True), is_skipped, strict=True)
    labels, unknown = zip(*(((), ()) if skip else said(row) for row, skip in rows), strict=True)
    return Statements([*chosen], [*labels], [*unknown], (*findings.values(),), notes)


def _marks(cells: Sequence[str]) -> list[str]:
    known = {cell: UNKNOWN if (mark := mark_in(cell)) is None else mark for cell in set(cells)}
    return [known[cell] for cell in cells]


def _check_style(
    counts: Mapping[str, Counter[str]], is_blank: list[bool], splits: Sequence[str], place: object
) -> None:
    used = set(sum(counts.values(), Counter()))
    is_signed = any(
        own[YES] and own[UNKNOWN] and name == finding_of(name) for name, own in counts.items()
    )
    # CelebA writes -1 for absent.
    if used == {YES, UNKNOWN} and is_signed:
        raise InvalidInput(
            f"{place} marks its findings with 1 and -1 alone, and -1 means not known; "
            "write 0 where a finding is absent"
        )
    if NO not in used and not any(map(means_none, counts)) and not _lists_mentions(counts):
        check_blanks(is_blank, splits, place, "write 0 where a finding is absent")


def _lists_mentions(counts: Mapping[str, Counter[str]]) -> bool:
    """Whether it is like CheXpert's sheet, which marks only what a report mentions."""
    total = sum((own for own in counts.values() if own[YES] + own[NO]), Counter[str]())
    if any(means_none(name) and own[BLANK] for name, own in counts.items()):
        return total[NO] + total[UNKNOWN] > 0
    return total[UNKNOWN] > 0 and total[BLANK] > total[NO]


def _filled(cells: list[str], blank: str, sites: Sequence[str]) -> list[str]:
    """A site that never marks a finding does not look for it, so its blanks are not known."""
    seen = defaultdict(set)
    for site, cell in set(zip(sites, cells, strict=True)):
        seen[label_key(site)].add(cell)
    fills = {site: blank if seen[label_key(site)] & {YES, NO} else UNKNOWN for site in set(sites)}
    return [cell or fills[site] for site, cell in zip(sites, cells, strict=True)]
