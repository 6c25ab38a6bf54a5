"""Good images with made-up defects, by which a site that would pass everything can be told."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import ImageDraw

from coinfer.core.arrays import Integers
from coinfer.datasets.source import Source, Split
from coinfer.errors import BadImage, TooLarge
from coinfer.images.decoding import decoding, encode_png, open_image, upright_rgb

_LONGEST_SIDE = 4096


def with_defect(content: bytes, seed: int) -> bytes:
    """A PNG of the image with a blot and a scratch, in black or white, whichever shows more."""
    random = np.random.default_rng(seed)
    with decoding():
        picture = upright_rgb(open_image(content)).copy()
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    side, draw = min(picture.size), ImageDraw.Draw(picture)
    centre = random.uniform(0.3, 0.7, 2) * picture.size
    colour = (
        "black"
        if np.mean(picture.getpixel(tuple(centre.astype(int).tolist())) or 0) > 127
        else "white"
    )
    draw.polygon((centre + random.uniform(-0.12, 0.12, (7, 2)) * side).ravel().tolist(), colour)
    path = centre + random.normal(0, 0.08, (4, 2)).cumsum(0) * side
    draw.line(path.ravel().tolist(), colour, max(side // 60, 1))
    return encode_png(np.asarray(picture))


class WithProbes(Source):
    """A source, and after the images of one split a spoiled copy of each of some `originals`."""

    def __init__(self, source: Source, split: Split, originals: Integers, label: str) -> None:
        self._source, self._split, self._originals = source, split, originals
        self.spec, self.table, own = source.spec, source.table, source.rows[split]
        self.labels, self.good_labels = (*source.labels, label), source.good_labels
        self.probes = len(own) + np.arange(len(originals))
        """Their positions."""
        self.rows = source.rows | {
            split: own + [replace(own[i], labels=(label,)) for i in originals]
        }

    def fingerprint(self) -> str:
        return self._source.fingerprint()

    def remarks(self, split: Split) -> list[str]:
        return self._source.remarks(split)

    def group_names(self, split: Split) -> Sequence[str]:
        names = self._source.group_names(split)
        return [*names, *(names[index] for index in self._originals if split == self._split)]

    def case_names(self, split: Split) -> Sequence[str]:
        return [*self._source.case_names(split), *[""] * len(self.probes) * (split == self._split)]

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        real = len(self._source.rows[split])
        yield from self._source.encoded(split, indices[indices < real])
        originals = self._originals[indices[indices >= real] - real]
        for index, (name, content) in zip(
            originals.tolist(), self._source.encoded(split, originals), strict=True
        ):
            with suppress(BadImage, TooLarge):
                content = with_defect(content, index)
            yield name, content
