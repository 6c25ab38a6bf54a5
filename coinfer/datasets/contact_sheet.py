"""An inspection as one HTML page."""

import math
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from coinfer.core.pages import render_page
from coinfer.datasets.inspection import Inspection
from coinfer.datasets.source import SPLITS, Split
from coinfer.images.decoding import encode_png

_MOST_OF_A_CLASS, _MOST_COPIES = 24, 12
_MOST_PIXELS = 20_000_000


class _Picture(NamedTuple):
    label: str
    path: PurePath
    png: bytes


def contact_sheet(inspection: Inspection, size: int) -> str:
    """A page of images that are spread evenly over each class, and copies that differ in label."""
    source = inspection.source
    most = min(_MOST_OF_A_CLASS, max(1, _MOST_PIXELS // (2 * len(source.labels) * size**2)))

    def pictures(split: Split, positions: list[int]) -> Iterator[_Picture]:
        targets = source.targets(split)
        for image in source.decoded(split, size, np.array(positions, np.int64)):
            if image.pixels is not None:
                label = source.labels[targets[image.position]]
                yield _Picture(label, PurePath(image.name), encode_png(image.pixels))

    copies: list[_Picture] = []
    for same in inspection.copies()["across classes"][:_MOST_COPIES]:
        for seen in same[:4]:
            copies += pictures(seen.split, [seen.position])
    samples = {}
    for split in SPLITS:
        targets = source.targets(split)
        classes = (np.flatnonzero(targets == target) for target in np.unique(targets))
        shown = [row for rows in classes for row in rows[:: math.ceil(len(rows) / most)]]
        samples[split] = pictures(split, shown)
    template = "datasets/contact_sheet.html"
    return render_page(template, inspection=inspection, size=size, copies=copies, samples=samples)
