"""The one image decoder, for queries and training alike."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from coinfer.arrays import Pixels
from coinfer.errors import BadImage, TooLarge

MAX_PIXELS = 120_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_FORMAT_HINT = "use a JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC or AVIF file"


@cache
def _prepare_pillow() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()
    # `open_image` holds the limit. Pillow's own guard would warn below it.
    Image.MAX_IMAGE_PIXELS = None


def identify(file: BinaryIO) -> Image.Image:
    """Read only the header, and refuse what is no image."""
    _prepare_pillow()
    try:
        return Image.open(file, formats=_FORMATS)
    except Exception as error:  # Pillow's plug-ins raise many kinds on foreign bytes.
        raise BadImage(f"not an image; {_FORMAT_HINT}") from error


@contextmanager
def decoding() -> Iterator[None]:
    """Whatever a codec raises inside becomes a `BadImage`."""
    try:
        yield
    except Exception as error:
        raise BadImage(f"the image is damaged ({error}); save or send it again") from error


def upright_rgb(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    return _to_rgb(image)


def open_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Read only the header, and refuse what is no image or too large."""
    image = identify(io.BytesIO(data))
    if image.width * image.height > max_pixels:
        raise TooLarge(
            f"{image.width}×{image.height} pixels is over the limit of "
            f"{max_pixels / 1e6:g} megapixels; scale the image down"
        )
    return image


def to_pixels(image: Image.Image, size: int) -> Pixels:
    """Upright RGB bytes, [size, size, 3]. The whole picture is kept, squeezed to a square."""
    try:
        image.draft(None, (4 * size, 4 * size))
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(_resized(_to_rgb(image), size))
    except Exception as error:
        raise BadImage(f"the image is damaged ({error}); save or send it again") from error


def decode(data: bytes, size: int, max_pixels: int = MAX_PIXELS) -> Pixels:
    """An encoded image as upright RGB bytes, [size, size, 3]."""
    return to_pixels(open_image(data, max_pixels), size)


def resize(pixels: Pixels, size: int) -> Pixels:
    """[images, height, width, 3] to [images, size, size, 3], as `decode` would scale them."""
    if pixels.shape[1:3] == (size, size):
        return pixels
    return np.stack([np.asarray(_resized(Image.fromarray(image), size)) for image in pixels])


def encode_png(pixels: Pixels) -> bytes:
    """Grey [height, width] or RGB [height, width, 3] bytes as a PNG file."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def _resized(image: Image.Image, size: int) -> Image.Image:
    if image.size == (size, size):
        return image
    return image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=4.0)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Converting 16-bit grey would clip everything above 255 to white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
