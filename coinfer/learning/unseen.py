"""`--unseen`: public images, in class folders or loose in one folder."""

from contextlib import suppress
from pathlib import Path

from coinfer.datasets.catalog import open_source
from coinfer.datasets.image_files import ImageFiles
from coinfer.datasets.source import Source, digest_files
from coinfer.datasets.table import Row, Table
from coinfer.errors import InvalidInput
from coinfer.images.files import is_image, visible_files


class _Loose(ImageFiles):
    """Images of no stated class. Their label is blank, which no client's can be."""

    labels = ("",)

    def fingerprint(self) -> str:
        return self._with_frames(digest_files(("", path) for path in self.files()))


def open_unseen(folder: Path, flag: str = "--unseen") -> Source:
    folder = folder.expanduser().resolve()
    files = visible_files(folder) if folder.is_dir() else []
    images = list(filter(is_image, files))
    # A cover picture may lie beside class folders, and a small folder among loose images.
    mostly_loose = 2 * sum(path.parent == folder for path in images) > len(images)
    if any(path.suffix.lower() == ".parquet" for path in files):
        return open_source(str(folder))
    if not mostly_loose:
        # They need no labels, so a layout that gives none will do.
        with suppress(InvalidInput):
            return open_source(str(folder))
    if not images:
        raise InvalidInput(f"{flag} {folder} holds no images; give a folder of public images")
    return _Loose(str(folder), Table(rows=[Row(path, _Loose.labels) for path in images]))
