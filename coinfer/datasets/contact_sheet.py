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

    labels = {split: inspection.labels(split) for split in SPLITS}

    def pictures(split: Split, positions: list[int]) -> Iterator[tuple[int, _Picture]]:
        for image in source.decoded(split, size, np.array(positions, np.int64)):
            if image.pixels is not None:
                label = labels[split][image.position]
                yield (
                    image.position,
                    _Picture(label, PurePath(image.name), encode_png(image.pixels)),
                )

    copies: list[_Picture] = []
    for same in inspection.copies()["across classes"][:_MOST_COPIES]:
        for seen in same[:4]:
            copies += dict(pictures(seen.split, [seen.position])).values()
    samples = []
    for split in SPLITS:
        members = {label: own for label, own in inspection.members(split).items() if own}
        shown = {label: own[:: math.ceil(len(own) / most)] for label, own in members.items()}
        # One pass over the split, as Parquet files are read from their start.
        positions = sorted({position for own in shown.values() for position in own})
        found = dict(pictures(split, positions))
        for label, own in sorted(shown.items()):
            chosen = [found[position] for position in own if position in found]
            samples.append((label, split, len(members[label]), chosen))
    template = "datasets/contact_sheet.html"
    return render_page(template, inspection=inspection, size=size, copies=copies, samples=samples)
