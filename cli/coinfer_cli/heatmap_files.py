"""The folder of `coinfer predict --heatmaps`."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np

from coinfer.errors import BadImage, InvalidInput, TooLarge
from coinfer.images.decoding import decoding, encode_png, frames, open_image, upright_rgb
from coinfer.images.files import has_image_suffix
from coinfer.images.heatmaps import with_heatmap
from coinfer.sdk.inputs import as_given
from coinfer.sdk.results import Prediction

_MOST_PIXELS = 4_000_000
_LONGEST_STEM = 200
"""In bytes, of which a file's name may have 255."""


class HeatmapFolder:
    """It never replaces a file, so neither an input nor an earlier run's map is lost."""

    def __init__(self, folder: Path, given: Sequence[Path], names: Iterable[str]) -> None:
        """`given` are the command's arguments, and `names` those of all the images in them."""
        self._folder = folder = folder.expanduser()
        for path in (each.expanduser() for each in given):
            if path.is_dir() and folder.resolve().is_relative_to(path.resolve()):
                raise InvalidInput(
                    f"heat maps inside {str(path)!r} would later be taken for its images; "
                    "give --heatmaps a folder outside it"
                )
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(
                f"cannot make the folder {str(folder)!r} ({error.strerror}); "
                "give --heatmaps another"
            ) from error
        self._top = os.path.commonpath({_absolute(name).parent for name in names})

    def write(self, name: str, image: object, answer: Prediction) -> Path:
        """Draw an answer's map over the image that drove it."""
        try:
            content = _drawn(as_given(image), answer)
        except (BadImage, TooLarge) as error:
            raise type(error)(f"cannot draw the heat map of {name!r}: {error}") from error
        stem, numbers = self._stem(name, answer.frame), count(1)
        while True:
            ending = f"-{number}" if (number := next(numbers)) > 1 else ""
            path = self._folder / f"{stem}{ending}.heatmap.png"
            try:
                with path.open("xb") as file:
                    file.write(content)
            except FileExistsError:
                if path.is_symlink() or not path.is_file() or path.read_bytes() != content:
                    continue
            return path

    def _stem(self, name: str, frame: int | None) -> str:
        """The image's name, after those of the folders that tell it from the other images."""
        path = _absolute(name).relative_to(self._top)
        words = str(path.with_suffix("") if has_image_suffix(path.name) else path)
        words += "" if frame is None else f" frame {frame + 1}"
        plain = re.sub(r"[\x00-\x20\x7f/\\:*?\"<>|]+", "_", words).encode(errors="replace")
        return plain[-_LONGEST_STEM:].decode(errors="ignore").lstrip(".-") or "image"


def _absolute(name: str) -> Path:
    """With no `..`, and with links as they are named."""
    return Path(os.path.normpath(Path(name).absolute()))


def _drawn(content: bytes, answer: Prediction) -> bytes:
    with decoding(), closing(frames(open_image(content), [answer.frame or 0])) as pictures:
        picture = upright_rgb(next(pictures))
    picture = picture.reduce(math.ceil(math.sqrt(picture.width * picture.height / _MOST_PIXELS)))
    return encode_png(np.asarray(with_heatmap(picture, np.array(answer.heatmap))))
