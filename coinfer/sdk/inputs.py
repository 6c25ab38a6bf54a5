"""From what a caller holds to the bytes of an image file. NumPy and Pillow load only if needed."""

import io
import logging
import math
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

from coinfer.errors import BadImage
from coinfer.images.files import is_dicom, is_image, may_have_frames, read_image_file, visible_files
from coinfer.images.metadata import without_metadata

if TYPE_CHECKING:
    import numpy as np
    from PIL import Image

ImageLike: TypeAlias = (
    "str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray[Any, Any]"
)

log = logging.getLogger(__name__)

_BYTES = (bytes, bytearray, memoryview)
_MOST_BYTES = 40_000_000
"""A larger file, such as an uncompressed scan, is sent as a smaller picture."""
_MOST_PIXELS = 8_000_000
"""Past this, a lossless file could break the request limit, and no model would see the detail."""


def is_one_image(value: object) -> bool:
    """False for a collection: a folder, a list, a generator, or an array with four axes."""
    if _is_folder(value):
        return False
    if isinstance(value, (str, *_BYTES)) or hasattr(value, "read"):
        return True
    if hasattr(value, "ndim"):
        return bool(value.ndim in (0, 2, 3))
    return not isinstance(value, Iterable)


def path_of(image: object) -> str | None:
    return os.fsdecode(image) if isinstance(image, str | os.PathLike) else None


def name_of(image: object, position: int) -> str:
    """How an error message refers to an image."""
    name = path_of(image) or path_of(getattr(image, "name", None))
    return f"image {position}" if name is None else repr(name)


def _is_folder(value: object) -> bool:
    return os.path.isdir(os.path.expanduser(path_of(value) or ""))  # noqa: PTH111, PTH112


def each_image(given: Any) -> Iterator[Any]:
    """One image or many, with each folder's images in its place. Sidecars stay on this machine."""
    for value in [given] if path_of(given) is not None or is_one_image(given) else given:
        if not _is_folder(value):
            yield value
            continue
        files = {path: is_image(path) for path in visible_files(Path(value).expanduser())}
        if others := [path for path in files if not files[path]]:
            more = f" and {len(others) - 1} more" * (len(others) > 1)
            log.warning("skipped %r%s: not an image", str(others[0]), more)
        yield from filter(files.get, files)


def to_file(image: Any) -> bytes:
    """Only what is needed to draw it, as a file's tags may name a patient, a place or a time."""
    data = as_given(image)
    if not is_dicom(data) and (bare := without_metadata(data)) and len(bare) <= _MOST_BYTES:
        return bare
    from coinfer.images.decoding import open_image

    return _from_picture(open_image(data))


def frames_of(data: bytes) -> tuple[int, Iterable[Any]]:
    """How many frames of a file count, and each as `to_file` takes it."""
    if not may_have_frames(data):
        return 1, [data]
    from coinfer.images.decoding import frame_count, frames, open_image

    return frame_count(picture := open_image(data)), frames(picture)


def as_given(image: Any) -> bytes:
    if isinstance(image, str | os.PathLike):
        return read_image_file(Path(image).expanduser())
    if isinstance(image, _BYTES):
        return bytes(image)
    # A file's frame is a picture that has `read` too.
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(image, pillow.Image):
        return _from_picture(image)
    if hasattr(image, "read"):
        if isinstance(image, io.TextIOBase):
            raise BadImage('the file is open as text; open it with mode "rb"')
        return bytes(image.read())
    if hasattr(image, "__array__"):
        return _from_picture(_array_as_picture(image))
    raise BadImage(
        f"a {type(image).__name__} is not an image; give a path, bytes, a PIL image or an array"
    )


def _from_picture(picture: "Image.Image") -> bytes:
    from coinfer.images.decoding import decoding, upright_rgb

    buffer = io.BytesIO()
    with decoding():
        picture = upright_rgb(picture)
        factor = math.ceil(math.sqrt(picture.width * picture.height / _MOST_PIXELS))
        picture = picture.reduce(factor)
        picture.info = {}
        picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _array_as_picture(image: Any) -> "Image.Image":
    import numpy as np
    from PIL import Image

    from coinfer.images.deep import to_picture

    array = np.asarray(image)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or array.ndim < 2 or array.shape[2:] not in [(), (3,), (4,)]:
        raise BadImage(
            f"an array of shape {array.shape} is not an image; give [height, width] or "
            "[height, width, 3], with the channels last"
        )
    if array.dtype == np.uint16:
        return to_picture(array)
    white = {"u": 255, "i": 255, "f": 1, "b": 1}.get(array.dtype.kind)
    if white is None or not 0 <= array.min() <= array.max() <= white:
        raise BadImage(
            f"the {array.dtype} array is out of range; give integers from 0 to 255, "
            "or floats from 0 to 1"
        )
    scaled = array if white == 255 else np.round(array * 255.0)
    return Image.fromarray(scaled.astype(np.uint8))
