"""scikit-learn's 1,797 handwritten digits of 8×8 pixels: the data that needs no download."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from coinfer.core.arrays import Integers, Pixels
from coinfer.datasets.source import Source, Split
from coinfer.images.decoding import encode_png


class Digits(Source):
    spec = "digits"
    mirror_safe = False
    labels = tuple("0123456789")

    def fingerprint(self) -> str:
        return "digits-1"

    @cached_property
    def _splits(self) -> dict[Split, tuple[Pixels, Integers]]:
        from sklearn.datasets import load_digits

        digits = load_digits()
        pixels = np.round(digits.images * 255 / 16).astype(np.uint8)
        test = np.arange(len(pixels)) % 5 == 0
        return {
            "train": (pixels[~test], digits.target[~test]),
            "test": (pixels[test], digits.target[test]),
        }

    def targets(self, split: Split) -> Integers:
        return self._splits[split][1]

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        for index in indices:
            yield f"digits/{split}/{index}.png", encode_png(self._splits[split][0][index])
