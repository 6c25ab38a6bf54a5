"""Which labels hold in a folder that may have class folders, sheets or both."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from coinfer.core.kinds import ANOMALY, MULTI_LABEL
from coinfer.core.labels import label_key
from coinfer.datasets.importers.class_folders import import_class_folders
from coinfer.datasets.importers.file_names import import_file_names
from coinfer.datasets.importers.finding_folders import with_copies_united
from coinfer.datasets.importers.findings import spell_none_alike
from coinfer.datasets.importers.parts import (
    import_part_folders,
    with_plain_images_good,
    with_unlabelled_skipped,
    with_verdicts_of_folders,
)
from coinfer.datasets.importers.sheets import SheetImporter, listing_order
from coinfer.datasets.options import NO_COLUMN, DataOptions
from coinfer.datasets.source import some
from coinfer.datasets.table import Row, Table
from coinfer.errors import InvalidInput

_NO_ROW = "a file with no row in the sheet"


def import_sheet(sheet: Path, images: Path, options: DataOptions) -> Table:
    importer = SheetImporter(images, options)
    table = importer.read([sheet])
    if options.kind == ANOMALY and table.rows and not importer.gives_labels:
        table = with_verdicts_of_folders(table, options.normal)
        table = with_plain_images_good(table, images, options.normal)
    return _of_sheets_alone(table, importer, sheet, whole_root=False)


def import_folder(folder: Path, images: Path, sheets: list[Path], options: DataOptions) -> Table:
    """Sheets give the labels that they have. Class folders or file names may give the others."""
    own, refusal = None, None
    try:
        own = _without_sheets(images, options)
    except InvalidInput as error:
        refusal = error
    if options.class_from_name:
        options = options.model_copy(update={"label_column": NO_COLUMN})
    folder_labels = {row.file: row.label for row in own.labelled} if own else {}
    importer = SheetImporter(images, options, folder_labels)
    table = importer.read(sheets)
    if not importer.gives_labels and options.label_column not in (None, NO_COLUMN):
        raise [*importer.obstacles, InvalidInput(f"--label-column needs a sheet in {folder}")][0]
    if own and options.kind == ANOMALY and not options.class_from_name:
        if importer.gives_labels:
            own = with_unlabelled_skipped(own) if own.labelled else None
        else:
            own = with_plain_images_good(own, images, options.normal)
    has_findings = options.kind == MULTI_LABEL
    if own and has_findings:
        own, table = spell_none_alike(own), spell_none_alike(table)
    if own and (classes := _folders_that_are_classes(own, table, importer, options)):
        table = _merged(own, table, importer, classes, options)
        folders = {row.file: row.label for row in own.labelled}
        return with_copies_united(table, folders, options) if has_findings else table
    if refusal and not importer.gives_labels and (not sheets or options.label_column):
        raise refusal
    if refusal and not table.rows and importer.obstacles:
        raise InvalidInput(f"{importer.obstacles[0]}. Without it, {refusal}")
    return _of_sheets_alone(table, importer, folder, whole_root=True)


def _without_sheets(images: Path, options: DataOptions) -> Table:
    if options.class_from_name:
        return import_file_names(images)
    if options.kind == ANOMALY:
        return import_part_folders(images, options.normal)
    return import_class_folders(images)


def _of_sheets_alone(table: Table, importer: SheetImporter, place: Path, whole_root: bool) -> Table:
    for row in table.rows:
        if not row.labels and row.file not in importer.left_blank:
            table.skip(row.file, "in a sheet that has no labels", row.split)
    for path in importer.unlisted(whole_root):
        table.skip(path, _NO_ROW)
    if table.labelled:
        return table
    if importer.obstacles:
        raise importer.obstacles[0]
    causes = [f"{names[0]!r} is {reason}" for (_, reason), names in table.skipped.items()]
    raise InvalidInput(f"{place} labels no image; {causes[0] if causes else 'add rows to it'}")


def _folders_that_are_classes(
    own: Table, sheet: Table, importer: SheetImporter, options: DataOptions
) -> set[str]:
    """Their keys. The others are patients, days, or hold new images that the sheet sorts."""
    of_file = {row.file: label_key(row.label) for row in own.labelled}
    sizes, rows = Counter(of_file.values()), [row for row in sheet.rows if row.file in of_file]
    groups = [label_key(row.group) == of_file[row.file] for row in rows if row.group]
    are_groups = bool(groups) and all(groups)
    if not importer.gives_labels:
        if are_groups and options.label_column != NO_COLUMN:
            raise InvalidInput(
                f"the folders beside {sheet.sheets[0]} are its groups, such as patients, and it "
                "has no labels; add a column `label` to it"
            )
        return set(sizes)
    stated = {label_key(label) for row in sheet.rows for label in row.labels}
    if not options.label_column and not are_groups and _are_codes(of_file, sheet):
        return set(sizes)
    if not stated & set(sizes):
        return set()
    differing = Counter(
        of_file[r.file] for r in rows if r.labels and not _agrees(r, of_file[r.file], options)
    )
    sorted_out = {key for key, count in differing.items() if 2 * count > sizes[key]}
    if 2 * len(sorted_out) > len(sizes) or are_groups:
        # Patients' numbers may equal some of the labels by chance.
        return {key for key in stated & set(sizes) if not key.isdecimal()}
    return set(sizes) - (sorted_out - stated)


def _agrees(row: Row, folder: str, options: DataOptions) -> bool:
    """Whether a sheet's row gives an image the label of its folder."""
    labels = row.labels if options.kind == MULTI_LABEL else [row.label]
    return label_key(folder) in map(label_key, labels)


def _are_codes(folders: dict[Path, str], sheet: Table) -> bool:
    """Whether the sheet's labels are numbers, one for each class folder."""
    pairs = {(folders.get(row.file), row.label) for row in sheet.labelled}
    names, codes = {name for name, _ in pairs}, {code for _, code in pairs}
    numeric = all(code.isdecimal() for code in codes)
    return numeric and names == set(folders.values()) and len(names) == len(codes) == len(pairs) > 1


def _merged(
    own: Table, sheet: Table, importer: SheetImporter, classes: set[str], options: DataOptions
) -> Table:
    """Class folders, with what the sheets add to them. Where they differ, the sheet holds."""
    names_classes = any(label_key(label) in classes for row in sheet.rows for label in row.labels)
    said = {row.file: row if names_classes else replace(row, labels=()) for row in sheet.rows}
    merged = replace(sheet, importers=own.importers + sheet.importers, rows=[])
    merged.notes, overruled = own.notes + sheet.notes, []
    unlisted = set(importer.unlisted(whole_root=True)) if names_classes else set()
    for row in own.rows:
        is_class = label_key(row.label) in classes
        other: Row | None = said.pop(row.file, None)
        if other and other.labels and label_key(other.label) != label_key(row.label):
            merged.rows.append(other)
            overruled += [str(row.file)] * (is_class and not _agrees(other, row.label, options))
        elif other and (other.labels or row.file not in importer.left_blank):
            merged.rows.append(replace(other, labels=row.labels if is_class else other.labels))
        elif other or row.file in unlisted or not names_classes:
            keeps_label = is_class and row.file not in importer.left_blank
            merged.rows.append(replace(other or row, labels=row.labels * keeps_label))
            if row.labels and not is_class and not other:
                merged.skip(row.file, _NO_ROW, row.split)
    merged.rows += said.values()
    merged.rows.sort(key=lambda row: listing_order(row.file))
    used = {*map(str, sheet.sheets), *(str(row.file) for row in merged.labelled)}
    for (split, reason), names in own.skipped.items():
        merged.skipped[split, reason] += [name for name in names if name not in used]
    if overruled:
        merged.notes.append(f"the sheet's label overrules the class folder of {some(overruled)}")
    return merged
