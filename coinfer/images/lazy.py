"""A Pillow image whose pixels come from a reader of our own."""

from typing import Any

from PIL import Image

ORIENTATION = 0x0112
SIDEWAYS = (5, 6, 7, 8)
"""The orientations that swap width and height."""


class LazyImage(Image.Image):
    """An 8-bit picture, of which only the header is read until it is loaded."""

    n_frames = 1
    channels = 1
    """The samples of a pixel that are decoded to draw it."""
    depth = ""
    """Of the file's values, as `deep.Scale` names it. It is known once the image is loaded."""

    def __init__(self, width: int, height: int) -> None:
        super().__init__()
        self._mode, self._size = "RGB", (width, height)
        self._is_loaded = False

    def read(self) -> tuple[Image.Image, str]:
        """The picture and its `depth`."""
        raise NotImplementedError

    def load(self) -> Any:
        if not self._is_loaded:
            picture, self.depth = self.read()
            self.im, self._mode, self._is_loaded = picture.im, picture.mode, True
        return super().load()
