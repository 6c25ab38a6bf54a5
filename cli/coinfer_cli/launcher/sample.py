"""Checks the data and writes a sample image, in a process that takes its heavy imports with it."""

import sys
from pathlib import Path

import numpy as np

from coinfer.data.catalog import open_source
from coinfer.data.images import encode_png, open_image, to_pixels
from coinfer.data.source import Source, Split
from coinfer.errors import BadImage, CoinferError, InvalidInput, TooLarge
from coinfer.lifecycle import configure_logging
from coinfer.storage import write_file

_LARGEST_SIDE = 224


def sample_png(source: Source) -> bytes:
    """The first readable image, from the test split if there is one."""
    splits: tuple[Split, ...] = ("test", "train")
    for split in splits:
        for _, data in source.encoded(split, np.arange(len(source.targets(split)))):
            try:
                image = open_image(data)
                return encode_png(to_pixels(image, min(*image.size, _LARGEST_SIDE)))
            except (BadImage, TooLarge):
                continue
    raise InvalidInput(f"{source.spec} has no readable image; check its files")


if __name__ == "__main__":
    configure_logging()
    data, state, target = sys.argv[1:]
    try:
        write_file(Path(target), sample_png(open_source(data, Path(state))))
    except CoinferError as error:
        print(error)
        sys.exit(2)
