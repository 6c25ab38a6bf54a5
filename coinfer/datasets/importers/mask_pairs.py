"""Which image each mask belongs to."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from coinfer.core.labels import label_key
from coinfer.datasets.importers.masks import Masks, image_stems, plain_stem
from coinfer.datasets.importers.parts import refuse_masks_without_labels
from coinfer.datasets.source import some
from coinfer.datasets.table import Row, Table
from coinfer.datasets.verdicts import says_good
from coinfer.images.files import is_image, visible_files


def add_masks(table: Table, root: Path, normal: str | None, whole_root: bool) -> None:
    """Give the table the masks below `root`, or near its images, beside those that it names."""
    top = root if whole_root else _near(table.rows, root)
    masks, pairing = Masks(top), _Pairing(table.rows, top, normal)
    stated = {mask for own in table.masks.values() for mask in own}
    taken, stray = stated | {row.file for row in table.rows}, []
    for mask in visible_files(top):
        if mask not in taken and mask in masks and is_image(mask):
            if image := pairing.image_of(mask):
                table.masks.setdefault(image, []).append(mask)
            else:
                stray.append(str(mask))
    # Here a mask is used, and is no image that was skipped.
    known = {*stray, *(str(mask) for own in table.masks.values() for mask in own)}
    for names in table.skipped.values():
        names[:] = [name for name in names if name not in known]
    if stray and whole_root:
        table.notes.append(f"no single image fits the mask {some(stray)}; name it as its image")
    refuse_masks_without_labels(
        str(row.file) for row in table.rows if row.is_presumed and row.file in table.masks
    )


def _near(rows: list[Row], root: Path) -> Path:
    """A sheet may lie in a home folder. `ground_truth/` is beside `test/`, above `test/crack/`."""
    common = Path(os.path.commonpath([row.file.parent for row in rows]))
    return next(
        (f for f in (common.parent.parent, common.parent) if f.is_relative_to(root)), common
    )


class _Pairing:
    def __init__(self, rows: list[Row], top: Path, normal: str | None) -> None:
        self._top, self._normal = top, normal
        self._by_stem: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            for stem in {label_key(row.file.stem), plain_stem(row.file.stem)}:
                self._by_stem[stem].append(row)
        self._image_folders = {name for row in rows for name in self._folders(row.file)}

    def _folders(self, path: Path) -> set[str]:
        inside = path.relative_to(self._top) if path.is_relative_to(self._top) else path
        return set(map(label_key, inside.parent.parts))

    def image_of(self, mask: Path) -> Path | None:
        """Each class numbers its images afresh, so the folders must agree as well as the names."""
        folders = self._folders(mask) & self._image_folders

        def fit(row: Row) -> tuple[bool, bool, bool]:
            is_bad = not says_good(row.label, self._normal)
            return row.file.parent == mask.parent, is_bad, row.split != "train"

        for stem in _stems(mask):
            rows = [r for r in self._by_stem.get(stem, ()) if folders <= self._folders(r.file)]
            if rows:
                best = max(map(fit, rows))
                files = [row.file for row in rows if fit(row) == best]
                return files[0] if len(files) == 1 else None
        return None


def _stems(mask: Path) -> Iterator[str]:
    """MVTec LOCO has a folder of masks for each image, under the image's name."""
    yield label_key(mask.parent.name)
    yield from image_stems(label_key(mask.stem))
