"""Finding and reading image files as people keep them. Needs neither NumPy nor Pillow to import."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from coinfer.errors import BadImage, InvalidInput

_LITTER = {
    "__macosx",
    "icon\r",
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "dicomdir",
    "$recycle.bin",
    "system volume information",
    "@eadir",
    "lost+found",
}
_IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".heic", ".heif", ".avif", ".dcm", ".dicom"),
}
_PEEK_PAST_BYTES = 8_000_000
SIGNATURE_BYTES = 132
_DICOM_WITHOUT_PREAMBLE = re.compile(
    rb"""DICM\x02\0
    | [\x02\x08]\0.\0 (?:[A-Z]{2}|.\0\0\0)  # A tag of group 2 or 8, then its VR or its length.
    | \0\x08\0. [A-Z]{2}                     # The same, big-endian.
    """,
    re.VERBOSE | re.DOTALL,
)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
DECODER_VERSION = 1


def is_dicom(data: bytes) -> bool:
    """Its first 128 bytes are free, and may hold a TIFF header. Some files start with a tag."""
    return data[128:SIGNATURE_BYTES] == b"DICM" or bool(_DICOM_WITHOUT_PREAMBLE.match(data))


def is_tiff(data: bytes) -> bool:
    return data.startswith(_TIFF_STARTS)


def may_have_frames(data: bytes) -> bool:
    return is_dicom(data) or is_tiff(data)


def is_deep_png(data: bytes) -> bool:
    """Whether it is a PNG file with 16 bits a sample."""
    return data.startswith(b"\x89PNG") and data[24:25] == b"\x10"


def decoder_version(start: bytes) -> int:
    """The version of the decoder for a file that starts with these `SIGNATURE_BYTES`.

    It is 0 for ordinary files, whose pixels are the same in every release. For DICOM, TIFF and
    16-bit PNG it rises whenever some are read differently, so whatever is kept under a file's
    bytes, such as a model or its features, must be kept under this too.
    """
    return DECODER_VERSION if is_dicom(start) or is_tiff(start) or is_deep_png(start) else 0


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER or name.endswith(":Zone.Identifier")


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """In the order of the composed names, so that a copy made on macOS lists like its original."""
    with os.scandir(folder) as found:
        entries = [entry for entry in found if not _is_litter(entry.name)]
    return sorted(entries, key=lambda e: (unicodedata.normalize("NFC", e.name), e.name))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def _leads_back(entry: os.DirEntry[str]) -> bool:
    """A link to a folder on the way to it, or above one, would be walked without end."""
    if not entry.is_symlink():
        return False
    path = Path(entry).absolute()
    return any(parent.resolve().is_relative_to(path.resolve()) for parent in path.parents)


def subfolders(folder: Path) -> list[Path]:
    try:
        return [Path(e) for e in _entries(folder) if _is_folder(e) and not _leads_back(e)]
    except OSError as error:
        raise InvalidInput(
            f"the folder {str(folder)!r} cannot be read ({error.strerror}); check its permissions"
        ) from error


def walk(folder: Path) -> Iterator[Path]:
    """`visible_files`, one at a time."""
    try:
        entries = _entries(folder)
    except OSError:
        entries = []
        yield folder
    for entry in entries:
        if _is_folder(entry):
            if not _leads_back(entry):
                yield from walk(Path(entry))
        elif os.path.isfile(entry) or not os.path.exists(entry):  # noqa: PTH110, PTH113
            yield Path(entry)


def visible_files(folder: Path) -> list[Path]:
    """Every file below a folder, in a fixed order, less what file managers leave behind.

    A broken link or a closed folder is listed too, so that whoever reads it reports it.
    """
    return list(walk(folder))


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _IMAGE_SUFFIXES


def _check_start(file: BinaryIO) -> None:
    """Refuse what does not start like an image. A TIFF file's tags may lie anywhere in it."""
    from coinfer.images.decoding import identify

    start = file.read(SIGNATURE_BYTES)
    file.seek(0)
    if is_dicom(start) or not is_tiff(start):
        identify(file)
        file.seek(0)


def is_image(path: Path) -> bool:
    """Named like an image, or else starting like one. It may still be damaged."""
    if has_image_suffix(path.name):
        return True
    try:
        with path.open("rb") as file:
            _check_start(file)
            return True
    except (OSError, BadImage):
        return False


def loose_images(folder: Path) -> list[Path]:
    """The images that lie straight in a folder."""
    return [path for path in map(Path, _entries(folder)) if path.is_file() and is_image(path)]


def read_image_file(path: Path) -> bytes:
    """A large file is read only if it starts like an image, as a video may lie among photos."""
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > _PEEK_PAST_BYTES:
                _check_start(file)
            return file.read()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise BadImage(f"cannot be read ({cause}); check the path and its permissions") from error
