"""TIFF files. Pillow reads plain pictures, and `tiff_pixels` stacks and the rest."""

import re
from contextlib import suppress
from typing import BinaryIO

from PIL import Image
from PIL.TiffImagePlugin import TiffImageFile

from coinfer.images.isolated import IsolatedImage

_SUBFILE_TYPE, _BITS, _COMPRESSION, _PHOTOMETRIC, _DESCRIPTION = 254, 258, 259, 262, 270
_SAMPLES, _PLANAR, _EXTRA_SAMPLES, _SAMPLE_FORMAT, _DNG_VERSION = 277, 284, 338, 339, 50706
_IMAGE_DEPTH, METAMORPH_SLICES = 32997, 33629
_SLICES = re.compile(r'\nimages=(?!1\b)|"truncated"')
_GREY, _JPEG = (0, 1), (6, 7)
_SEVERAL_CHANNELS = re.compile(r"""(SizeC=["']|\nchannels=)(?!1\b)|"axes": *"\w*[CS]""")


def open_tiff(file: BinaryIO) -> Image.Image:
    plain = plain_page(file)
    if plain and not _has_more(plain):
        return plain
    image = IsolatedImage(file, "TIFF")
    return plain if plain and image.n_frames == 1 else image


def plain_page(file: BinaryIO) -> TiffImageFile | None:
    """The first page, if Pillow is the one to read it."""
    file.seek(0)
    is_canon_raw = file.read(11)[8:] == b"CR\x02"
    file.seek(0)
    with suppress(Exception):  # Pillow raises many kinds for what it does not know.
        image = TiffImageFile(file)
        if _is_plain(image) and not is_canon_raw:
            # Pillow fails on XMP that is stored as text.
            if isinstance(xmp := image.info.get("xmp"), str):
                image.info["xmp"] = xmp.encode()
            return image
    return None


def may_be_stack(file: BinaryIO) -> bool:
    """False for most files of one picture, by their first page's tags alone."""
    file.seek(0)
    with suppress(Exception):
        return _has_more(TiffImageFile(file))
    return True


def _has_more(image: TiffImageFile) -> bool:
    """Whether further pages follow, or slices that have no page."""
    tags = image.tag_v2
    is_volume = _IMAGE_DEPTH in tags or METAMORPH_SLICES in tags
    return image.is_animated or is_volume or bool(_SLICES.search(str(tags.get(_DESCRIPTION))))


def _is_plain(image: TiffImageFile) -> bool:
    """Whether its first page is the whole picture, in bytes that Pillow draws as they are meant."""
    tags = image.tag_v2
    is_thumbnail = tags.get(_SUBFILE_TYPE, 0) & 1
    is_deep = max(tags.get(_BITS, [1])) > 8 or max(tags.get(_SAMPLE_FORMAT, [1])) > 1
    if is_thumbnail or is_deep or _DNG_VERSION in tags:
        return False
    if tags.get(_COMPRESSION) in _JPEG:  # tifffile has no decoder for it.
        return True
    if tags.get(_SAMPLES, 1) == 1:
        return not _SEVERAL_CHANNELS.search(str(tags.get(_DESCRIPTION)))
    is_planar = tags.get(_PLANAR) == 2
    if tags.get(_PHOTOMETRIC) in _GREY:
        return image.mode == "LA" and not is_planar
    return not (is_planar and tags.get(_EXTRA_SAMPLES))
