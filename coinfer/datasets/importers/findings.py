"""Multi-label rows: the last step that every importer shares.

Until that step, an image with no finding has the one label `NO_FINDING`, so that an importer
treats it like any labelled image.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from coinfer.core.findings import MOST_FINDINGS, NO_FINDING, means_none
from coinfer.core.labels import LabelSpace, column_key, label_key, listed
from coinfer.datasets.table import Row, Table
from coinfer.errors import InvalidInput

SLIPS = 0.02
"""So many rows, or one, may be unclear by mistake. More have a cause that a person must name."""
_BESIDE_NONE = "supportdevices"
"""CheXpert's `No Finding` means no disease, and a healthy chest may hold a tube."""

Names = tuple[str, ...]


@dataclass
class Statements:
    """What the columns of one table say of each row's findings."""

    columns: list[str]
    labels: list[Names]
    """Empty for a row that nobody has labelled."""
    unknown: list[Names]
    findings: Names = ()
    """Those that have a column. Empty for lists, which speak of every finding."""
    notes: list[str] = field(default_factory=list)


def check_count(findings: Collection[str], place: object) -> None:
    if len(findings) > MOST_FINDINGS:
        raise InvalidInput(
            f"{place} has too many findings, {listed([name[:40] for name in findings])}, and the "
            f"limit is {MOST_FINDINGS}; merge or remove some, or name the right columns with "
            "--label-column"
        )


def check_blanks(is_blank: Sequence[bool], splits: Sequence[str], place: object, fix: str) -> None:
    """Refuse blank rows in a table that has no other way to say that an image has no finding."""
    rows = list(zip(is_blank, splits, strict=True))
    # Competitions publish their test images with the labels withheld.
    given = {split for blank, split in rows if not blank}
    if count := sum(blank and split in given for blank, split in rows):
        raise InvalidInput(
            f"{place} is blank in {count} of {len(rows)} rows, which may mean no finding or not "
            f"yet labelled; {fix}, and remove the rows that nobody has labelled"
        )


def spell_none_alike(table: Table) -> Table:
    """So that the folder `normal` and a sheet's `[]` are seen to be one label."""
    rows = [
        replace(row, labels=(NO_FINDING,))
        if row.labels and all(map(means_none, row.labels))
        else row
        for row in table.rows
    ]
    return replace(table, rows=rows)


def united(rows: Sequence[Row]) -> Row:
    """One row for an image that is listed once for each of its findings."""
    first = next((row for row in rows if row.group), rows[0])
    labels = LabelSpace(name for row in rows for name in row.labels).labels
    return replace(rows[0], labels=labels, site=first.site, group=first.group)


def joined(rows: Sequence[Row]) -> Row | None:
    """One row with all that several say of one image, or None if they contradict each other."""
    present = {label_key(name): name for row in rows for name in row.labels if not means_none(name)}
    known = set(present)
    for row in rows:
        stated = set(map(label_key, row.findings)) - set(map(label_key, row.unknown))
        absent = (stated if row.findings else set(present)) - set(map(label_key, row.labels))
        if absent & present.keys():
            return None
        known |= stated
    if lists := [row for row in rows if not row.findings]:
        return lists[0]
    findings = tuple(dict.fromkeys(name for row in rows for name in row.findings))
    unknown = tuple(name for name in findings if label_key(name) not in known)
    labels = tuple(present.values()) or (NO_FINDING,)
    return replace(rows[0], labels=labels, unknown=unknown, findings=findings)


def settle(table: Table, place: object) -> Table:
    """The table with the same findings, spelt alike, in every labelled row."""
    _drop_contradictions(table, place)
    findings = _findings_of(table)
    if not findings:
        raise InvalidInput(
            f"{place} names no finding that an image has or lacks; label some, or give each "
            "finding a column of 0 and 1"
        )
    check_count(findings, place)
    if set(map(label_key, findings)) <= {"0", "1", "yes", "no", "true", "false"}:
        raise InvalidInput(
            f"the findings of {place} would be {listed(findings)}, which name none; label the "
            "images with the findings' names, or give each finding a column under its name"
        )

    def among(names: Names) -> Names:
        keys = set(map(label_key, names))
        return tuple(name for name in findings if label_key(name) in keys)

    @cache
    def marked(labels: Names, unknown: Names, own: Names) -> tuple[Names, Names]:
        stated = set(among(own) if own else findings) - set(among(unknown))
        return among(labels), tuple(name for name in findings if name not in stated)

    def settled(row: Row) -> Row:
        if not row.labels:
            return replace(row, unknown=(), findings=())
        labels, unknown = marked(row.labels, row.unknown, row.findings)
        return replace(
            row, labels=labels, has_no_finding=not labels, unknown=unknown, findings=findings
        )

    return replace(table, classes=list(findings), rows=list(map(settled, table.rows)))


def _findings_of(table: Table) -> Names:
    """Those that some image is known to have or to lack: the declared ones, and then the rest."""
    kinds = dict.fromkeys((row.findings, row.unknown) for row in table.labelled)
    declared = [name for own, unknown in kinds for name in own if name not in unknown]
    order = dict.fromkeys(name for own, _ in kinds for name in own)
    named = LabelSpace(name for row in table.rows for name in row.labels).labels
    findings: dict[str, str] = {}
    for name in (*table.classes, *filter(set(declared).__contains__, order), *named):
        if not means_none(name):
            findings.setdefault(label_key(name), name)
    return tuple(findings.values())


def _drop_contradictions(table: Table, place: object) -> None:
    both = [n for n, row in enumerate(table.rows) if _contradicts_itself(row.labels)]
    if len(both) > max(1, SLIPS * len(table.labelled)):
        first = table.rows[both[0]]
        raise InvalidInput(
            f"{len(both)} images in {place} have both no finding and a finding, such as "
            f"{listed(first.labels)} in {first.place or first.file}; take away the wrong one"
        )
    for position in both:
        row = table.rows[position]
        table.skip(row.place or row.file, "both no finding and a finding", row.split)
        table.rows[position] = replace(row, labels=())


def _contradicts_itself(labels: Names) -> bool:
    return any(map(means_none, labels)) and any(
        not means_none(name) and column_key(name) != _BESIDE_NONE for name in labels
    )
