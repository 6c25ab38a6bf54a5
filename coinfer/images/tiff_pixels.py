"""From a TIFF file's samples to a picture, by tifffile."""

import io
import math
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffPage

from coinfer.core.arrays import Pixels
from coinfer.errors import BadImage
from coinfer.images.decoding import orientation_of, upright_rgb
from coinfer.images.deep import Scale, Values, finite, opacity, scale_of
from coinfer.images.lazy import ORIENTATION, SIDEWAYS
from coinfer.images.tiff import plain_page
from coinfer.images.tiff_codecs import lend_codecs
from coinfer.images.tiff_pages import Frame, frames_in

_COLOUR_SAMPLES: dict[int, int] = {
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
    PHOTOMETRIC.PALETTE: 1,
}
_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def read_header(data: bytes) -> dict[str, Any]:
    """The size is that of the upright picture."""
    lend_codecs()
    frames = frames_in(data)
    page = frames[0].pages[0]
    if plain := _as_plain(io.BytesIO(data), frames, 0):
        orientation = orientation_of(plain)
    else:
        _check(frames[0], len(data))
        orientation = page.tags.valueof("Orientation")
    size = int(page.imagewidth), int(page.imagelength)
    width, height = size[::-1] if orientation in SIDEWAYS else size
    channels = int(len(frames[0].pages) * page.samplesperpixel * page.imagedepth)
    return {"width": width, "height": height, "frames": len(frames), "channels": channels}


def frame_reader(data: bytes) -> Callable[[int], tuple[Image.Image, str]]:
    """A function from a frame's index to its upright picture in sRGB, and the depth that it had."""
    # The header has been held to coinfer's own limit.
    Image.MAX_IMAGE_PIXELS = None
    return partial(_read_frame, io.BytesIO(data), len(data), frames_in(data))


def _read_frame(
    file: io.BytesIO, file_size: int, frames: list[Frame], index: int
) -> tuple[Image.Image, str]:
    if plain := _as_plain(file, frames, index):
        plain.load()
        return upright_rgb(plain), "8-bit"
    _check(frames[index], file_size)
    picture, depth = _picture(frames[index])
    tags = frames[index].pages[0].tags
    picture.info["icc_profile"] = tags.valueof("InterColorProfile")
    picture.getexif()[ORIENTATION] = tags.valueof("Orientation")
    return upright_rgb(picture), depth


def _as_plain(file: io.BytesIO, frames: list[Frame], index: int) -> Image.Image | None:
    """A frame as Pillow has it, if Pillow would be the one to read it in a file of its own."""
    page, *others = frames[index].pages
    first = page.parent.pages.first
    if others or page.imagedepth > 1 or not page.offset or (len(frames) == 1 and page is not first):
        return None
    # The link to the first page is made to lead to this one.
    form = page.parent.tiff
    file.seek(form.offsetsize)
    file.write(struct.pack(form.offsetformat, page.offset))
    return plain_page(file)


def _picture(frame: Frame) -> tuple[Image.Image, str]:
    """In 8 bits, with the depth that it had."""
    page = frame.pages[0]
    samples = finite(np.dstack([_samples(each, frame.layer) for each in frame.pages]))
    values, alpha = samples, None
    if len(frame.pages) == 1 and page.extrasamples and page.extrasamples[0] in _ALPHAS:
        place = page.samplesperpixel - len(page.extrasamples)
        values, alpha = np.delete(samples, place, axis=2), opacity(samples[..., place])
    values = values[..., : _COLOUR_SAMPLES.get(page.photometric)]
    if page.photometric == PHOTOMETRIC.PALETTE:
        values = np.asarray(page.colormap).T[values[..., 0]]
    scale = _scale(values, frame)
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


def _check(frame: Frame, file_size: int) -> None:
    """Refuse what would be drawn wrongly. tifffile leaves the strips that it lacks black."""
    for page in frame.pages:
        if page.photometric not in (*_GREY, *_COLOUR_SAMPLES):
            raise BadImage("the TIFF file has a rare colour space; save it as grey or RGB")
        if page.compression != COMPRESSION.NONE and page.compression not in TIFF.DECOMPRESSORS:
            raise BadImage(
                "the TIFF file has a rare compression; save it with LZW, deflate or none"
            )
        is_packed = page.bitspersample not in (8, 16, 32, 64)
        if page.dtype is None or page.dtype.kind not in ("bu" if is_packed else "uif"):
            raise BadImage(
                "the TIFF file holds a rare kind of number; save it with 8, 16 or 32 bits"
            )
        ends = [start + n for start, n in zip(page.dataoffsets, page.databytecounts, strict=True)]
        if max(ends) > file_size or not page.size:
            raise EOFError


def _samples(page: TiffPage, layer: int) -> Values:
    """[height, width, samples], whether they lie together or in planes."""
    if len(page.dataoffsets) < math.prod(page.chunked) and not page.is_contiguous:
        raise EOFError
    values = page.asarray(squeeze=False, maxworkers=1)[:, layer]
    values = np.moveaxis(values, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    return values.astype(np.uint8) if values.dtype == bool else values


def _scale(values: Values, frame: Frame) -> Scale:
    page = frame.pages[0]
    if page.photometric == PHOTOMETRIC.PALETTE:
        return Scale.of_bits(16)
    is_colour = page.photometric not in _GREY
    # Inks and colour profiles mark the work of a photo editor, which uses the whole range.
    is_photo = is_colour and (values.shape[2] == 4 or "InterColorProfile" in page.tags)
    if values.dtype.kind == "u" and (is_photo or page.bitspersample not in (16, 32, 64)):
        return Scale.of_bits(page.bitspersample)
    most = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    stated = most.bit_length() if 255 < most < 65535 and (most + 1).bit_count() == 1 else None
    return scale_of(values, frame.bits or stated)


def _mixed(channels: Pixels) -> Pixels:
    """Two or three channels as red, green and blue. More are spread over the hues between them."""
    count = channels.shape[2]
    if count <= 3:
        return np.pad(channels, [(0, 0), (0, 0), (0, 3 - count)])
    weights = (1 - np.abs(np.linspace(0, 2, count)[:, None] - np.arange(3))).clip(0)
    mixed = np.einsum("yxc,ck->yxk", channels, (weights / weights.sum(0)).astype(np.float32))
    return np.asarray(mixed.round(out=mixed), np.uint8)
