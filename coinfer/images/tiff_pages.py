"""Which pages of a TIFF file make up each of its frames, by tifffile."""

import copy
import io
import math
import re
import struct
from itertools import islice
from typing import NamedTuple

from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from coinfer.errors import BadImage
from coinfer.images.decoding import MOST_FRAMES
from coinfer.images.tiff import METAMORPH_SLICES

_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_MOST_PAGES = 2**15
_PAGES_WITH_PREVIEWS = 8
_PAGES_A_PICTURE = 4
"""On average, with its thumbnail, its mask or its levels."""
_THUMBNAIL_SIDE = 256
_TRUNCATED = re.compile(r'\{"shape": \[([\d, ]+)\].*?"truncated": true')
_SHAPED = re.compile(r'\{"shape": \[([\d, ]+)\].*?"axes": "(\w+)"')
_CHANNELS_LAST = re.compile(r', (?!1\])\d+\].*?"axes": "\w*[XY][CS]')
_OME_PIXELS = re.compile(r"<(?:\w+:)?Pixels\s[^>]*")


class Frame(NamedTuple):
    pages: list[TiffPage]
    """One, or one for each channel."""
    layer: int
    """In a page that holds a volume."""
    bits: int | None
    """How many of a sample's bits the file says that it uses, if not all."""


def frames_in(data: bytes) -> list[Frame]:
    """Those of a file, of one size. A file of which some may be lost is refused."""
    # Without these, it would read every page of some microscopes' files at once.
    file = TiffFile(io.BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False)
    first = file.pages.first
    below = [page.aspage() for page in islice(first.pages or (), _PAGES_WITH_PREVIEWS)]
    pages = [page.aspage() for page in islice(file.pages, _PAGES_WITH_PREVIEWS)]
    has_sensor_data = any(page.photometric in _SENSOR_DATA for page in pages + below)
    if has_sensor_data or first.is_dng or data[8:11] == b"CR\x02":
        raise BadImage("a camera RAW file is not read; export it as a JPEG, PNG or TIFF file")
    if first.samplesperpixel == 1 and _CHANNELS_LAST.search(first.description):
        raise BadImage("the TIFF file has a page for each row; save it with the axes CYX")
    channels, step, bits = _described(first)
    pages = _pictures(_all_pages(file, data, channels), below)
    # A set of files may hold one channel each, and then the pages do not come out even.
    if pages[0] is not first or len(pages) % (channels * step):
        channels = step = 1
    starts = (n for n in range(len(pages)) if n % (channels * step) < step)
    return [
        Frame(pages[start : start + channels * step : step], layer, bits)
        for start in starts
        for layer in range(min(pages[start].imagedepth, _MOST_PAGES))
    ]


def _all_pages(file: TiffFile, data: bytes, channels: int) -> list[TiffPage]:
    first, count = file.pages.first, len(file.pages)
    if count == 1 and (count := _slices_of(first, len(data))) > 1 and not first.is_contiguous:
        raise BadImage("the TIFF file's slices are compressed; save it with a page for each")
    if count > min(_PAGES_A_PICTURE * channels * MOST_FRAMES, _MOST_PAGES):
        raise BadImage(
            f"{count:,} pages is over the limit of {MOST_FRAMES:,} frames; "
            "export it in shorter parts"
        )
    pages = [page.aspage() for page in file.pages]
    # tifffile stops quietly at a link that leads nowhere, as in a file that is cut short.
    if _links_on(file, pages[-1], data):
        raise EOFError
    return pages + [_following(first, number) for number in range(len(pages), count)]


def _slices_of(page: TiffPage, file_size: int) -> int:
    """ImageJ, MetaMorph and tifffile may describe one, and write the others' pixels behind it."""
    if METAMORPH_SLICES in page.tags:
        return page.tags[METAMORPH_SLICES].count
    if shaped := _TRUNCATED.match(page.description):
        return math.prod(map(int, shaped[1].split(","))) // page.size
    stated = (
        page.is_imagej and page.is_contiguous and re.search(r"\nimages=(\d+)", page.description)
    )
    # A slice that another program has saved alone may keep its stack's description.
    is_stack = stated and page.offset < page.dataoffsets[0] <= file_size - 2 * page.nbytes
    return int(stated[1]) if stated and is_stack else 1


def _links_on(file: TiffFile, page: TiffPage, data: bytes) -> bool:
    """Whether a page links to another."""
    form = file.tiff
    (tags,) = struct.unpack_from(form.tagnoformat, data, page.offset)
    link = page.offset + form.tagnosize + tags * form.tagsize
    return any(data[link : link + form.offsetsize])


def _following(page: TiffPage, number: int) -> TiffPage:
    """A slice that has no page."""
    other = copy.copy(page)
    other.dataoffsets = tuple(start + number * page.nbytes for start in page.dataoffsets)
    other.offset = 0
    return other


def _pictures(pages: list[TiffPage], below: list[TiffPage]) -> list[TiffPage]:
    """`pages` less masks and other extras. Some keep the picture `below` its thumbnail."""
    pages = [page for page in pages if not _is_mask(page)] or pages[:1]
    full = [page for page in pages if not page.is_reduced]
    first, *others = full or [p for p in below if not (p.is_reduced or _is_mask(p))] or pages
    others = [page for page in others if not _is_extra(page, first)]
    if any(_size(page) != _size(first) for page in others):
        raise BadImage("the TIFF file's pages differ in size; save each as a file of its own")
    return [first, *others]


def _is_mask(page: TiffPage) -> bool:
    return page.is_mask or page.photometric == PHOTOMETRIC.MASK


def _size(page: TiffPage) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def _is_extra(page: TiffPage, full: TiffPage) -> bool:
    """Cameras do not mark their thumbnails, nor slide scanners their levels and labels."""
    (width, height), (full_width, full_height) = _size(page), _size(full)
    is_alike = abs(width * full_height - height * full_width) <= max(full_width, full_height)
    is_level = is_alike and 2 * width <= full_width + 1
    is_thumbnail = max(width, height) <= min(_THUMBNAIL_SIDE, max(full_width, full_height) / 3)
    is_label = full.is_tiled and not page.is_tiled
    return (is_level or is_thumbnail or is_label) and width * height < full_width * full_height


def _described(first: TiffPage) -> tuple[int, int, int | None]:
    """Pages of channels, pages from one to the next, and bits, by OME, ImageJ or tifffile."""
    channels, step, bits, description = 1, 1, 0, first.description
    if pixels := _OME_PIXELS.search(description):
        fields = dict(re.findall(r"""(\w+)=["'](\w+)["']""", pixels[0]))
        sizes = {axis: int(fields.get(f"Size{axis}", 1)) for axis in "CZT"}
        faster = fields.get("DimensionOrder", "XYC")[2:].partition("C")[0]
        channels, step = sizes["C"], math.prod(sizes[axis] for axis in faster)
        bits = int(fields.get("SignificantBits", 0))
    elif description.startswith("ImageJ="):
        channels = int(stated[1]) if (stated := re.search(r"\nchannels=(\d+)", description)) else 1
    elif shaped := _SHAPED.match(description):
        sizes = dict(zip(shaped[2], map(int, shaped[1].split(",")), strict=False))
        planes = [axis for axis in shaped[2] if axis not in "YXS"]
        if "C" in planes:
            channels = sizes["C"]
            step = math.prod(sizes[axis] for axis in planes[planes.index("C") + 1 :])
    # Only Pillow decodes JPEG, and it draws one page at a time.
    if first.samplesperpixel > 1 or first.compression == COMPRESSION.JPEG or not channels * step:
        channels = step = 1
    return channels, step, bits if 8 <= bits < 16 else None
