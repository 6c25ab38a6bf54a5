"""From a name in a sheet to the image that it means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from coinfer.datasets.importers.layout import split_of_path
from coinfer.datasets.importers.masks import Masks
from coinfer.datasets.importers.sheet_files import SHEET_SUFFIXES
from coinfer.images.files import has_image_suffix, is_image, visible_files

_LEVELS_UP = 3
_UPLOAD_HASH = re.compile(r"^[0-9a-f]{8}-(?=.*\.\w)")
"""Label Studio puts this before the name of an upload."""


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()


def _number(name: str) -> str:
    """A spreadsheet turns the name 007 into the number 7."""
    return re.sub(r"^0*(\d+?)(\.0+)?$", r"#\1", name)


def _plain(name: str) -> str:
    """As a labelling tool stores an upload: `Left eye (2).jpg` becomes `Left_eye_2.jpg`."""
    return re.sub(r"[^-\w.]", "", _key(name).replace(" ", "_"))


class Finder:
    """The files below `root`. It is walked only once a name turns out not to be a plain path."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._masks = Masks(root)
        self._split_of = cache(lambda folder: split_of_path(folder.relative_to(root)))

    @cached_property
    def _files(self) -> list[Path]:
        return [p for p in visible_files(self.root) if p.suffix.lower() not in SHEET_SUFFIXES]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """Each file under its name, and after slashes under its stem, number and plain name."""
        found = defaultdict(list)
        for path in self._files:
            stem = _key(path.stem)
            for key in {_key(path.name), f"/{stem}", f"/{_number(stem)}", f"//{_plain(path.name)}"}:
                found[key].append(path)
        return found

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_key(folder.name) for folder in {path.parent for path in self._files}}

    @cached_property
    def _splits(self) -> set[str | None]:
        return set(map(self._split_of, {path.parent for path in self._files}))

    def split_of(self, path: Path) -> str | None:
        return self._split_of(path.parent) if path.is_relative_to(self.root) else None

    def find(self, name: str, base: Path, split: str | None = None, label: str = "") -> list[Path]:
        """The images that a row of a sheet in the folder `base` may mean. One, if all is well."""
        written = PurePosixPath(name.replace("\\", "/"))
        if not written.name:
            return []
        # `coinfer predict` writes paths from its working folder, which may lie above the sheet.
        above = base.parents[:_LEVELS_UP] if len(written.parts) > 1 else ()
        for start in (base, self.root, *above):
            if _is_image_file(path := start / written):
                return [_tidied(path)]
        folders = [_key(part) for part in written.parts[:-1] if part not in ("/", "..")]
        own = _key(written.name)
        converted = _key(written.stem) if has_image_suffix(own) else own
        uploads = (f"//{_plain(each)}" for each in (own, _UPLOAD_HASH.sub("", own)))
        for key in (own, f"/{own}", f"/{converted}", f"/{_number(own)}", *uploads):
            found = [
                path for path in self._by_name.get(key, ()) if self._fits(path, folders, split)
            ]
            if found := list(filter(is_image, found)):
                return self._narrowed(found, written, base, split, label)
        return []

    def find_mask(self, name: str, base: Path, image: Path) -> Path | None:
        """The mask that a row names, which may have the same name as its image."""
        written = PurePosixPath(name.replace("\\", "/"))
        for start in (base, self.root, image.parent):
            if _is_image_file(path := start / written) and _tidied(path) != image:
                return _tidied(path)
        namesakes = [path for path in self._by_name.get(_key(written.name), ()) if path != image]
        found = [path for path in namesakes if path in self._masks] or namesakes
        found = [path for path in found if path.parent.name == written.parent.name] or found
        return found[0] if len(found) == 1 else None

    def _fits(self, path: Path, folders: list[str], split: str | None) -> bool:
        """A file that is missing must not be replaced by its namesake in another folder."""
        if folders and folders[-1] in self._folder_names:
            own = [_key(part) for part in path.parent.relative_to(self.root.parent).parts]
            pairs = list(zip(reversed(own), reversed(folders), strict=False))
            # Above the root, the sheet's machine had other folders.
            return all(a == b for a, b in pairs[: max(1, len(own) - 1)])
        own_split = self._split_of(path.parent)
        crossed = {split, own_split} == {"train", "test"} and split in self._splits
        return not crossed and path not in self._masks

    def _narrowed(
        self, found: list[Path], written: PurePosixPath, base: Path, split: str | None, label: str
    ) -> list[Path]:
        preferences: list[Callable[[Path], bool]] = [
            lambda path: path.is_relative_to(base),
            lambda path: (self._split_of(path.parent) or "train") == (split or "train"),
            lambda path: _key(path.parent.name) == _key(label),
            lambda path: written.name in (path.name, path.stem),
        ]
        for preferred in preferences if len(found) > 1 else ():
            found = list(filter(preferred, found)) or found
        return found


def _is_image_file(path: Path) -> bool:
    try:
        return path.is_file() and is_image(path)
    except (OSError, ValueError):  # Any cell may be tried as a name, however long.
        return False


def _tidied(path: Path) -> Path:
    return path.parent.resolve() / path.name if ".." in path.parts else path
