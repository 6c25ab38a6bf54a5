"""From a TIFF file's samples to a picture, by tifffile."""

import io
import math
import re
import struct
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffPage

from coinfer.core.arrays import Pixels
from coinfer.errors import BadImage
from coinfer.images.deep import Scale, Values, finite, opacity, scale_of
from coinfer.images.tiff_codecs import lend_codecs

_COLOUR_SAMPLES: dict[int, int] = {
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
    PHOTOMETRIC.PALETTE: 1,
}
_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_MOST_PAGES = 2**15
"""A damaged file's pages may form a ring."""
_PAGES_WITH_PREVIEWS = 8
_SHAPED = re.compile(r'\{"shape": \[([\d, ]+)\].*?"axes": "(\w+)"')
_CHANNELS_LAST = re.compile(r', (?!1\])\d+\].*?"axes": "\w*[XY][CS]')
_OME_PIXELS = re.compile(r"<(?:\w+:)?Pixels\s[^>]*")


class _Plane(NamedTuple):
    pages: list[TiffPage]
    """One, or one for each channel."""
    frames: int
    bits: int | None
    """How many of a sample's bits the file says that it uses, if not all."""


def read_header(data: bytes) -> dict[str, Any]:
    plane = _first_plane(data)
    page = plane.pages[0]
    for each in plane.pages:
        _check(each, len(data))
    profile, orientation = page.tags.valueof("InterColorProfile"), page.tags.valueof("Orientation")
    return {
        "width": int(page.imagewidth),
        "height": int(page.imagelength),
        "frames": plane.frames,
        "channels": int(len(plane.pages) * page.samplesperpixel * page.imagedepth),
        "orientation": int(orientation) if isinstance(orientation, int) else 1,
        "profile": profile.hex() if isinstance(profile, bytes) else "",
    }


def read_picture(data: bytes) -> tuple[Image.Image, str]:
    """The first plane in 8 bits, and the depth that it had."""
    plane = _first_plane(data)
    page = plane.pages[0]
    samples = finite(np.dstack([_samples(each) for each in plane.pages]))
    values, alpha = samples, None
    if len(plane.pages) == 1 and page.extrasamples and page.extrasamples[0] in _ALPHAS:
        place = page.samplesperpixel - len(page.extrasamples)
        values, alpha = np.delete(samples, place, axis=2), opacity(samples[..., place])
    values = values[..., : _COLOUR_SAMPLES.get(page.photometric)]
    if page.photometric == PHOTOMETRIC.PALETTE:
        values = np.asarray(page.colormap).T[values[..., 0]]
    scale = _scale(values, plane)
    levels = scale.to_bytes(values)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        levels = ~levels
    if page.photometric == PHOTOMETRIC.SEPARATED:
        picture = Image.frombytes("CMYK", levels.shape[1::-1], levels.tobytes())
    else:
        picture = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else _mixed(levels))
    if alpha is not None:
        mode = "RGBa" if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA else "RGBA"
        bands = [*picture.convert("RGB").split(), Image.fromarray(alpha)]
        picture = Image.merge(mode, bands).convert("RGBA")
    return picture, scale.depth


def _first_plane(data: bytes) -> _Plane:
    lend_codecs()
    # The header has been held to coinfer's own limit.
    Image.MAX_IMAGE_PIXELS = None
    # Without these, it would read every page of some microscopes' files at once.
    file = TiffFile(io.BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False)
    first = file.pages.first
    # The description, which tells of further channels, often lies at the file's end.
    if not first.description and _next_page(file, data) >= len(data):
        raise EOFError
    pages = [page.aspage() for page in islice(file.pages, _PAGES_WITH_PREVIEWS)]
    below = [page.aspage() for page in islice(first.pages or (), _PAGES_WITH_PREVIEWS)]
    has_sensor_data = any(page.photometric in _SENSOR_DATA for page in pages + below)
    if has_sensor_data or first.is_dng or data[8:11] == b"CR\x02":
        raise BadImage("a camera RAW file is not read; export it as a JPEG, PNG or TIFF file")
    full = [page for page in pages if not (page.is_reduced or page.is_mask)]
    page = [*full, *(page for page in below if not page.is_reduced), first][0]
    channels, step, frames, bits = _described(first.description)
    if page.samplesperpixel == 1 and _CHANNELS_LAST.search(first.description):
        raise BadImage("the TIFF file has a page for each row; save it with the axes CYX")
    if page is first and page.samplesperpixel == 1 and 1 < channels * step <= _MOST_PAGES:
        # A set of files may hold one channel each, and then there are too few pages.
        with suppress(IndexError):
            planes = [file.pages[channel * step].aspage() for channel in range(channels)]
            return _Plane(planes, frames, bits)
    return _Plane([page], max(len(full), page.imagedepth, 1), bits)


def _next_page(file: TiffFile, data: bytes) -> int:
    """The offset that the first page links to."""
    form, start = file.tiff, file.pages.first.offset
    (tags,) = struct.unpack_from(form.tagnoformat, data, start)
    link = start + form.tagnosize + tags * form.tagsize
    offset = data[link : link + form.offsetsize]
    return int.from_bytes(offset, "little" if file.byteorder == "<" else "big")


def _described(description: str) -> tuple[int, int, int, int | None]:
    """Channels, pages from one to the next, frames and bits, by OME, ImageJ or tifffile."""
    if pixels := _OME_PIXELS.search(description):
        fields = dict(re.findall(r"""(\w+)=["'](\w+)["']""", pixels[0]))
        sizes = {axis: int(fields.get(f"Size{axis}", 1)) for axis in "CZT"}
        faster = fields.get("DimensionOrder", "XYC")[2:].partition("C")[0]
        step = math.prod(sizes[axis] for axis in faster)
        bits = int(fields.get("SignificantBits", 0))
        return sizes["C"], step, sizes["Z"] * sizes["T"], bits if 8 <= bits < 16 else None
    if description.startswith("ImageJ="):
        counts = {name: int(n) for name, n in re.findall(r"^(\w+)=(\d+)$", description, re.M)}
        return counts.get("channels", 1), 1, counts.get("slices", 1) * counts.get("frames", 1), None
    if shaped := _SHAPED.match(description):
        sizes = dict(zip(shaped[2], map(int, shaped[1].split(",")), strict=False))
        planes = [axis for axis in shaped[2] if axis not in "YXS"]
        if "C" in planes:
            step = math.prod(sizes[axis] for axis in planes[planes.index("C") + 1 :])
            return sizes["C"], step, math.prod(sizes[a] for a in planes) // sizes["C"], None
    return 1, 1, 1, None


def _check(page: TiffPage, file_size: int) -> None:
    """Refuse what would be drawn wrongly. tifffile leaves the strips that it lacks black."""
    if page.photometric not in (*_GREY, *_COLOUR_SAMPLES):
        raise BadImage("the TIFF file has a rare colour space; save it as grey or RGB")
    if page.compression != COMPRESSION.NONE and page.compression not in TIFF.DECOMPRESSORS:
        raise BadImage("the TIFF file has a rare compression; save it with LZW, deflate or none")
    is_packed = page.bitspersample not in (8, 16, 32, 64)
    if page.dtype is None or page.dtype.kind not in ("bu" if is_packed else "uif"):
        raise BadImage("the TIFF file holds a rare kind of number; save it with 8, 16 or 32 bits")
    ends = [start + n for start, n in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if max(ends) > file_size or not page.size:
        raise EOFError


def _samples(page: TiffPage) -> Values:
    """[height, width, samples], whether they lie together or in planes."""
    if len(page.dataoffsets) < math.prod(page.chunked) and not page.is_contiguous:
        raise EOFError
    values = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    values = np.moveaxis(values, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    return values.astype(np.uint8) if values.dtype == bool else values


def _scale(values: Values, plane: _Plane) -> Scale:
    page = plane.pages[0]
    if page.photometric == PHOTOMETRIC.PALETTE:
        return Scale.of_bits(16)
    is_colour = page.photometric not in _GREY
    # Inks and colour profiles mark the work of a photo editor, which uses the whole range.
    is_photo = is_colour and (values.shape[2] == 4 or "InterColorProfile" in page.tags)
    if values.dtype.kind == "u" and (is_photo or page.bitspersample not in (16, 32, 64)):
        return Scale.of_bits(page.bitspersample)
    most = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    stated = most.bit_length() if 255 < most < 65535 and (most + 1).bit_count() == 1 else None
    return scale_of(values, plane.bits or stated)


def _mixed(channels: Pixels) -> Pixels:
    """Two or three channels as red, green and blue. More are spread over the hues between them."""
    count = channels.shape[2]
    if count <= 3:
        return np.pad(channels, [(0, 0), (0, 0), (0, 3 - count)])
    weights = (1 - np.abs(np.linspace(0, 2, count)[:, None] - np.arange(3))).clip(0)
    mixed = np.einsum("yxc,ck->yxk", channels, (weights / weights.sum(0)).astype(np.float32))
    return np.asarray(mixed.round(out=mixed), np.uint8)
