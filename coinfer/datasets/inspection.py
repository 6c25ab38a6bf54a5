"""What a data set holds, and what is doubtful in it. `coinfer check` and clients both ask here."""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.findings import NO_FINDING
from coinfer.core.kinds import ANOMALY, MULTI_LABEL
from coinfer.core.labels import lookalikes
from coinfer.core.spec import EncoderSpec
from coinfer.datasets.mask_files import marked
from coinfer.datasets.scaling_losses import Sight, Sized, scaling_losses
from coinfer.datasets.source import (
    SPLITS,
    Dataset,
    Decoded,
    Skipped,
    Source,
    Split,
    some,
    summarise,
)
from coinfer.datasets.verdicts import says_good
from coinfer.errors import BadImage, TooLarge

log = logging.getLogger(__name__)

THUMBNAIL_SIZE = 32
_NEGATED = re.compile(r"(no|not|without)[ _-]|non[ _-]?defect|normal[ _-]", re.IGNORECASE)
_COPIES = {
    "across classes": "one of the labels is wrong",
    "across splits": "a score on the test split will be too good",
    "within a class": "they count once",
}


class Seen(NamedTuple):
    split: Split
    position: int
    name: str
    label: str


class Inspection:
    """Images are noted as they pass, so that none is decoded twice or kept."""

    def __init__(self, source: Source, sight: Sight | None = None) -> None:
        self.source = source
        self.sight = sight
        self.notes = source.notes()
        self._sizes: list[Sized] = []
        self.skipped: list[Skipped] = [each for split in SPLITS for each in source.skipped(split)]
        self.depths: dict[str, list[str]] = defaultdict(list)
        """The images of each bit depth."""
        self.masks = dict.fromkeys(SPLITS, 0)
        """The images of each split whose mask marks something, after `read_masks`."""
        self._good_but_marked: list[str] = []
        self._by_pixels: dict[bytes, list[Seen]] = defaultdict(list)

    @property
    def has_findings(self) -> bool:
        return self.source.options.kind == MULTI_LABEL

    @property
    def has_parts(self) -> bool:
        return self.source.options.kind == ANOMALY

    def labels(self, split: Split) -> list[str]:
        """Each image's class, or its findings as one text."""
        if self.has_findings:
            return [", ".join(row.labels) or NO_FINDING for row in self.source.rows[split]]
        return [self.source.labels[target] for target in self.source.targets(split)]

    def noting(self, split: Split, images: Iterable[Decoded]) -> Iterator[Decoded]:
        labels = self.labels(split)
        for image in images:
            if image.pixels is None:
                self.skipped.append(Skipped(image.name, image.problem))
            else:
                seen = Seen(split, image.position, image.name, labels[image.position])
                self._by_pixels[hashlib.sha256(image.pixels.tobytes()).digest()].append(seen)
                self.depths[image.depth].append(image.name)
                self._sizes.append(Sized(image.name, *image.stored_size))
            yield image

    def read(
        self,
        size: int,
        splits: Sequence[Split] = SPLITS,
        progress: Callable[[float, str], None] = lambda done, note: None,
    ) -> None:
        total = sum(len(self.source.targets(split)) for split in splits)
        images = (each for s in splits for each in self.noting(s, self.source.decoded(s, size)))
        for done, _ in enumerate(images, 1):
            progress(done / total, f"({done} of {total} images)")

    def _seen(self, split: Split) -> list[Seen]:
        return [seen for same in self._by_pixels.values() for seen in same if seen.split == split]

    def named(self, split: Split) -> dict[str, Seen]:
        return {seen.name: seen for seen in self._seen(split)}

    def good_images(self, split: Split) -> int:
        is_good = self.source.is_good(split)
        return sum(bool(is_good[seen.position]) for seen in self._seen(split))

    def read_masks(self) -> None:
        """Those of the images that have been read."""
        for split in SPLITS:
            images, is_good = sorted(self._seen(split)), self.source.is_good(split)
            masks = self.source.masks(split, np.array([s.position for s in images], np.int64))
            for seen, mask in zip(images, masks, strict=True):
                try:
                    if mask and marked(mask).any():
                        self.masks[split] += 1
                        self._good_but_marked += [seen.name] * bool(is_good[seen.position])
                except (BadImage, TooLarge) as error:
                    self.skipped.append(Skipped(f"the mask of {seen.name}", str(error)))

    def images(self, split: Split) -> int:
        return len(self._seen(split))

    def members(self, split: Split) -> dict[str, list[int]]:
        """The positions of the readable images of each class or finding, and of those with none."""
        found: dict[str, list[int]] = {label: [] for label in self.source.labels}
        found |= {NO_FINDING: []} if self.has_findings else {}
        rows = self.source.rows[split] if self.has_findings else []
        for seen in sorted(self._seen(split)):
            findings = rows[seen.position].labels if rows else ()
            for label in findings or [seen.label]:
                found[label].append(seen.position)
        return found

    def counts(self, split: Split) -> dict[str, int]:
        """Readable images of each class, or that have each finding."""
        members = self.members(split)
        return {label: len(members[label]) for label in self.source.labels}

    def unknown(self, split: Split) -> dict[str, int]:
        """Readable images in which each finding is not known."""
        rows = self.source.rows[split]
        counts = Counter(name for seen in self._seen(split) for name in rows[seen.position].unknown)
        return {label: counts[label] for label in self.source.labels}

    def sites(self) -> dict[str, int]:
        """Readable training images of each site."""
        sites = self.source.sites("train")
        return dict(Counter(sites[seen.position] for seen in self._seen("train"))) if sites else {}

    def groups(self, split: Split) -> Counter[int]:
        """Readable images of each stated group, by its number. A name could be a patient's."""
        names, numbers = self.source.group_names(split), self.source.groups(split).tolist()
        return Counter(numbers[s.position] for s in self._seen(split) if names[s.position])

    def copies(self) -> dict[str, list[list[Seen]]]:
        """Sets of images that the model cannot tell apart, by what they cross."""
        found: dict[str, list[list[Seen]]] = {kind: [] for kind in _COPIES}
        for same in (same for same in self._by_pixels.values() if len(same) > 1):
            if len({seen.label for seen in same}) > 1:
                found["across classes"].append(same)
            if len({seen.split for seen in same}) > 1:
                found["across splits"].append(same)
            if len({(seen.split, seen.label) for seen in same}) < len(same):
                found["within a class"].append(same)
        return found

    def warnings(self) -> list[str]:
        losses = scaling_losses(self._sizes, self.sight) if self.sight else []
        return [*self.notes, *summarise(self.skipped), *self._doubts(), *losses]

    def _doubts(self) -> Iterator[str]:
        for kind, sets in self.copies().items():
            if sets:
                example = some([seen.name for seen in sets[0]])
                yield f"copies {kind} ({len(sets)}), such as {example}: {_COPIES[kind]}"
        one, several = ("finding", "findings") if self.has_findings else ("class", "classes")
        for label, other in lookalikes(self.source.labels):
            yield f"the {several} {other!r} and {label!r} have near-equal names; is one misspelt?"
        counts, images = self.counts("train"), self.images("train")
        if self.has_parts:
            yield from self._doubts_of_parts(counts)
        elif untrained := [label for label, count in counts.items() if not count]:
            yield f"no training image has the {one} {some(untrained)}"
        if self.has_findings and images:
            yield from self._doubts_of_findings(counts, images)
        if len(self.depths) > 1:
            depths = (f"{len(n)} {depth} such as {n[0]!r}" for depth, n in self.depths.items())
            yield f"mixed bit depths, {', '.join(depths)}: a model may learn the depth as a class"
        groups = self.groups("train")
        if both := groups.keys() & self.groups("test").keys():
            numbers = self.source.groups("test")
            example = next(s.name for s in self._seen("test") if numbers[s.position] in both)
            yield (
                f"groups in both splits ({len(both)}), such as that of {example!r}: "
                f"{_COPIES['across splits']}"
            )
        if (largest := max(groups.values(), default=0)) > max(images / 2, 5):
            yield (
                f"one group has {largest} of the {images} training images, and no "
                "hold-out divides it; if its id is a placeholder, give --group-column none"
            )

    def _doubts_of_parts(self, counts: dict[str, int]) -> Iterator[str]:
        good = self.source.good_labels
        if not any(counts[label] for label in good):
            yield "no training image is of a good part, so a client has nothing to learn from"
        if others := [name for name in counts if name not in good and says_good(name, None)]:
            yield f"{some(others)} counts as bad beside {some(good)}; if it is good, rename it"
        if self._good_but_marked:
            yield f"{some(self._good_but_marked)} counts as good, yet has a defect in its mask"

    def _doubts_of_findings(self, counts: dict[str, int], images: int) -> Iterator[str]:
        unknown = self.unknown("train")
        if always := [name for name, n in counts.items() if n and n + unknown[name] == images]:
            yield f"no training image is known to lack {some(always)}; add some that do"
        elif not self.members("train")[NO_FINDING]:
            yield "every training image has a finding, so the model never sees one with none"
        if negated := [name for name in counts if _NEGATED.match(name)]:
            yield f"{some(negated)} counts as a finding; if it means none, call it `{NO_FINDING}`"


def load_inspected(
    source: Source,
    size: int,
    indices: Integers,
    progress: Callable[[float], None],
    encoder: EncoderSpec | None = None,
) -> Dataset:
    """As `Source.load` of training images, and logs all that `coinfer check` would warn of.

    With an `encoder`, the model sees what that does, and `size` is only of thumbnails.
    """
    inspection = Inspection(source, encoder or size)
    images = inspection.noting("train", source.decoded("train", size, indices, progress))
    data = source.gather("train", size, len(indices), images)
    inspection.read(size, ["test"])
    if inspection.has_parts:
        inspection.read_masks()
    for warning in inspection.warnings():
        log.warning("%s", warning)
    return data


def log_warnings(source: Source, encoder: EncoderSpec) -> None:
    """The same for a recipe that loads features, which logs the training split's remarks itself."""
    log.info("checking the images")
    inspection, logged = Inspection(source, encoder), source.remarks("train")
    inspection.read(THUMBNAIL_SIZE)
    for warning in inspection.warnings():
        if warning not in logged:
            log.warning("%s", warning)
