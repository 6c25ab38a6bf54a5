"""An inspection as one HTML page."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.pages import render_page
from coinfer.datasets.inspection import Inspection
from coinfer.datasets.source import SPLITS, Decoded, Source, Split
from coinfer.errors import BadImage, TooLarge
from coinfer.images.decoding import decoding, encode_png, open_image, upright_rgb

_MOST_OF_A_CLASS, _MOST_COPIES = 24, 12
_MOST_PIXELS = 20_000_000
_MOST_SQUARES = 4


class _Picture(NamedTuple):
    label: str
    path: PurePath
    png: bytes


def contact_sheet(
    inspection: Inspection, size: int, oddest: Sequence[tuple[str, float]] = ()
) -> str:
    """A page of images that are spread evenly over each class, and copies that differ in label.

    `oddest` has the names and distances of training images to show first.
    """
    source = inspection.source
    most = min(_MOST_OF_A_CLASS, max(1, _MOST_PIXELS // (2 * len(source.labels) * size**2)))

    labels = {split: inspection.labels(split) for split in SPLITS}

    def pictures(split: Split, positions: list[int]) -> Iterator[tuple[int, _Picture]]:
        read = _in_proportion if inspection.has_parts else Source.decoded
        for position, name, pixels, *_ in read(source, split, size, np.array(positions, np.int64)):
            if pixels is not None:
                label = labels[split][position]
                yield position, _Picture(label, PurePath(name), encode_png(pixels))

    named = inspection.named("train")
    distances = {named[name].position: distance for name, distance in oddest if name in named}
    found = dict(pictures("train", sorted(distances)))
    odd = [found[n]._replace(label=f"{far:.2f}") for n, far in distances.items() if n in found]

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
    shown_first = {"oddest": odd, "copies": copies}
    return render_page(template, inspection=inspection, size=size, samples=samples, **shown_first)


def _in_proportion(source: Source, split: Split, size: int, indices: Integers) -> Iterator[Decoded]:
    """As `Source.decoded`, with `size` on the short side, unless an image is very long."""
    for position, (name, content) in zip(indices, source.encoded(split, indices), strict=True):
        with suppress(BadImage, TooLarge), decoding():
            image = upright_rgb(open_image(content))
            long = _MOST_SQUARES * size
            image.thumbnail((size, long) if image.width < image.height else (long, size))
            yield Decoded(int(position), name, np.asarray(image))
