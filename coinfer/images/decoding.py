"""The one image decoder, for queries and training alike."""

import io
import math
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import BinaryIO, Self

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from coinfer.core.arrays import Pixels
from coinfer.core.packages import missing_package
from coinfer.errors import BadImage, TooLarge
from coinfer.images.files import SIGNATURE_BYTES, is_deep_png, is_dicom, is_tiff, may_have_frames
from coinfer.images.isolated import IsolatedImage
from coinfer.images.lazy import ORIENTATION, LazyImage
from coinfer.images.png import DeepPng
from coinfer.images.tiff import may_be_stack, open_tiff, plain_page
from coinfer.images.tones import to_srgb

MAX_PIXELS = 120_000_000
MOST_FRAMES = 2000
_PLUGINS = ("Png", "Jpeg", "WebP", "Gif", "Bmp", "Avif")
_FORMATS = (*map(str.upper, _PLUGINS), "HEIF")
_FORMAT_HINT = "use a JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC, AVIF or DICOM file"

_MARGIN = 4
"""Shortcuts shrink a picture to no less than this many times its final size."""
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@cache
def _prepare_pillow() -> None:
    import pillow_heif

    for plugin in _PLUGINS:
        import_module(f"PIL.{plugin}ImagePlugin")
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    # `open_image` holds the limit. Pillow's own guard would warn below it.
    Image.MAX_IMAGE_PIXELS = None
    # It warns of every broken tag, and a gateway's log is no place for that.
    warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


def identify(file: BinaryIO) -> Image.Image:
    """Read only the header, and refuse what is no image."""
    _prepare_pillow()
    start = file.read(SIGNATURE_BYTES)
    file.seek(0)
    if is_dicom(start):
        return IsolatedImage(file, "DICOM")
    if is_tiff(start):
        return open_tiff(file)
    try:
        image = Image.open(file, formats=_FORMATS)
    except Exception as error:  # Pillow's plug-ins raise many kinds on foreign bytes.
        raise BadImage(f"not an image; {_FORMAT_HINT}") from error
    return DeepPng(file, image) if is_deep_png(start) else image


def stack_header(file: BinaryIO) -> IsolatedImage | None:
    """That of a DICOM file or a TIFF stack. None for any other file, or a damaged one."""
    if may_have_frames(start := file.read(SIGNATURE_BYTES)):
        _prepare_pillow()
        with suppress(BadImage):
            if is_dicom(start) or may_be_stack(file):
                return IsolatedImage(file, "DICOM" if is_dicom(start) else "TIFF")
    return None


@contextmanager
def decoding() -> Iterator[None]:
    """Whatever a codec raises inside becomes a `BadImage`."""
    try:
        yield
    except BadImage:
        raise
    except ModuleNotFoundError as error:
        raise BadImage(str(missing_package(error))) from error
    except Exception as error:
        cause = " ".join(str(error).split())[:100]
        raise BadImage(f"the image is damaged ({cause}); save or send it again") from error


class Unreadable(bytes):
    """Empty content that stands for an image which cannot be had. `open_image` says why not."""

    problem: str

    @classmethod
    def because(cls, problem: object) -> Self:
        content = cls()
        content.problem = str(problem)
        return content

    def __bytes__(self) -> bytes:
        return self


def open_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Read only the header, and refuse what is no image or too large."""
    if isinstance(data, Unreadable):
        raise BadImage(data.problem)
    if not data:
        raise BadImage("the file is empty or gone; save or send it again")
    image = identify(io.BytesIO(data))
    if pixel_count(image) > max_pixels:
        count = getattr(image, "channels", 1)
        channels = f" in {count} channels" if count > 4 else ""
        raise TooLarge(
            f"{image.width}×{image.height} pixels{channels} is over the limit of "
            f"{max_pixels / 1e6:g} megapixels; scale the image down"
        )
    return image


def pixel_count(image: Image.Image) -> int:
    """The pixels that count against a limit: the area, once for every four channels."""
    return image.width * image.height * math.ceil(getattr(image, "channels", 1) / 4)


def frame_count(image: Image.Image) -> int:
    """The frames that count, by the header alone: all of a DICOM or TIFF file's, else one."""
    count = image.n_frames if isinstance(image, IsolatedImage) else 1
    if count > MOST_FRAMES:
        raise TooLarge(
            f"{count:,} frames is over the limit of {MOST_FRAMES:,}; export it in shorter parts"
        )
    return max(count, 1)


def frames(image: Image.Image, indices: Sequence[int] | None = None) -> Generator[Image.Image]:
    """Each frame that counts, or those at `indices`, for `to_pixels` or `upright_rgb`.

    They are decoded one at a time, by a process that is taken up until the generator ends or
    is dropped. A frame that is damaged or missing raises `BadImage`.
    """
    count = frame_count(image)
    if count == 1 or not isinstance(image, IsolatedImage):
        yield image
        return
    indices = range(count) if indices is None else indices
    with closing(image.frames(indices)) as pictures:
        for index in indices:
            try:
                with decoding():
                    picture = next(pictures)
            except BadImage as error:
                raise BadImage(f"frame {index + 1} of {count}: {error}") from error
            yield picture


def depth_of(image: Image.Image) -> str:
    """The bit depth of a loaded image. 12-bit values in a 16-bit file count as `12-bit`."""
    return image.depth if isinstance(image, LazyImage) else "8-bit"


def upright_rgb(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it on a white page. Of an animation, the first frame."""
    image = _reopened(image)
    # Some formats turn themselves as they load, and drop the tag then.
    image.load()
    turn = _TURNS.get(orientation_of(image))
    rgb = to_srgb(image)
    return rgb if turn is None else rgb.transpose(turn)


def to_pixels(image: Image.Image, size: int) -> Pixels:
    """Upright RGB bytes, [size, size, 3]. The whole picture is kept, squeezed to a square."""
    with decoding():
        image.draft(None, (_MARGIN * size, _MARGIN * size))
        return np.asarray(_resized(upright_rgb(image), size))


def decode(data: bytes, size: int, max_pixels: int = MAX_PIXELS) -> Pixels:
    """An encoded image as upright RGB bytes, [size, size, 3]."""
    return to_pixels(open_image(data, max_pixels), size)


def resize(pixels: Pixels, size: int) -> Pixels:
    """[images, height, width, 1, 3 or 4] to [images, size, size, 3], as `decode` would."""
    if pixels.shape[1:] == (size, size, 3):
        return pixels
    pictures = map(Image.fromarray, pixels[..., 0] if pixels.shape[3] == 1 else pixels)
    return np.stack([np.asarray(_resized(to_srgb(picture), size)) for picture in pictures])


def encode_png(pixels: Pixels, title: str = "") -> bytes:
    """Grey [height, width] or RGB [height, width, 3] bytes as a PNG file."""
    buffer, text = io.BytesIO(), PngInfo()
    if title:
        text.add_itxt("Title", title)
    Image.fromarray(pixels).save(buffer, "PNG", pnginfo=text)
    return buffer.getvalue()


def _reopened(image: Image.Image) -> Image.Image:
    """A file that a caller has opened with Pillow, and not loaded, as its bytes would be read.

    It stays the one page that the caller has chosen.
    """
    file = getattr(image, "fp", None)
    if file and image.format in ("TIFF", "PNG") and getattr(image, "tile", ()) and not image.tell():
        file.seek(0)
        start = file.read(SIGNATURE_BYTES)
        if is_deep_png(start) or is_dicom(start) or (is_tiff(start) and not plain_page(file)):
            file.seek(0)
            return identify(file)
    return image


def orientation_of(image: Image.Image) -> int:
    """The orientation as EXIF numbers it, with 1 for upright."""
    try:
        if isinstance(image, DeepPng):
            image.load()
        stated = image.getexif().get(ORIENTATION)
        return int(stated) if stated in _TURNS else 1
    except Exception:  # Editors often leave broken EXIF on a sound picture.
        return 1


def _resized(image: Image.Image, size: int) -> Image.Image:
    if image.size == (size, size):
        return image
    return image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=_MARGIN)
