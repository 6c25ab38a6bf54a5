"""scikit-learn's 1,797 handwritten digits of 8×8 pixels: the data that needs no download."""

from collections.abc import Iterator
from functools import cached_property
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.datasets.source import Source, Split
from coinfer.datasets.table import Row, Table
from coinfer.images.decoding import encode_png


class Digits(Source):
    spec = "digits"
    mirror_safe = False
    labels = tuple("0123456789")

    def fingerprint(self) -> str:
        return "digits-1"

    @cached_property
    def _digits(self) -> Integers:
        """[images, 64 levels and the digit]. Importing scikit-learn would take a second."""
        file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
        return np.loadtxt(str(file), np.int64, delimiter=",")

    @cached_property
    def table(self) -> Table:
        rows = [
            Row(Path(self.spec), (str(digit),), "train" if member % 5 else "test", member=member)
            for member, digit in enumerate(self._digits[:, -1])
        ]
        return Table(["built-in"], rows)

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        for index in indices:
            levels = self._digits[self.rows[split][index].member, :-1].reshape(8, 8) * 255 / 16
            yield f"digits/{split}/{index}.png", encode_png(levels.round().astype(np.uint8))
