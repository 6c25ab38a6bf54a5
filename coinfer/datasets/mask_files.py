"""The pixels of masks."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from coinfer.core.arrays import Mask
from coinfer.images.decoding import decoding, open_image, upright_rgb
from coinfer.images.files import read_image_file

_JPEG_START = b"\xff\xd8"


def marked(mask: bytes) -> Mask:
    """[height, width]; where a mask file is not black. JPEG leaves faint marks around edges."""
    with decoding():
        pixels = np.asarray(upright_rgb(open_image(mask))).max(2)
    is_marked: Mask = pixels > (127 if mask.startswith(_JPEG_START) else 0)
    return is_marked


def united(paths: Sequence[Path]) -> bytes:
    """One mask file, which marks what any of these does."""
    if len(paths) == 1:
        return read_image_file(paths[0])
    first, *others = (Image.fromarray(marked(read_image_file(path))) for path in paths)
    union = np.any([np.asarray(each.resize(first.size)) for each in (first, *others)], 0)
    Image.fromarray(union).convert("L").save(file := io.BytesIO(), "PNG")
    return file.getvalue()
