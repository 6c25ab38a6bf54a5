"""Labelled data of any kind: its table, divided into splits, and its images."""

import hashlib
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from coinfer.core.arrays import Floats, Integers, Mask, ModelInput, Pixels
from coinfer.core.declarations import check_text
from coinfer.core.findings import NOT_KNOWN, Marks
from coinfer.core.kinds import GOOD, MULTI_LABEL
from coinfer.core.labels import label_key, listed, tidy_label
from coinfer.datasets.options import DataOptions, split_spec
from coinfer.datasets.table import Row, Table, check_one_label
from coinfer.datasets.verdicts import good_classes
from coinfer.errors import BadImage, InvalidInput, TooLarge
from coinfer.images.decoding import depth_of, open_image, to_pixels
from coinfer.images.files import SIGNATURE_BYTES, decoder_version

Split = Literal["train", "test"]
SPLITS: tuple[Split, ...] = ("train", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "validation"),
}
"""Validation images are the test split where there is no other, and are never trained on."""
_MOST_NAMED = 3
log = logging.getLogger(__name__)


class Skipped(NamedTuple):
    name: str
    """A file, or a row of a table."""
    reason: str


class Decoded(NamedTuple):
    position: int
    """The image's position in its split."""
    name: str
    pixels: Pixels | None
    """[size, size, 3], or None if there is a problem."""
    problem: str = ""
    depth: str = ""
    stored_size: tuple[int, int] = (0, 0)
    """Its width and height before it was scaled."""


@dataclass(frozen=True)
class Dataset:
    """Decoded images. Only the downscaled pixels are kept."""

    pixels: Pixels
    """[images, size, size, 3]"""
    targets: Integers
    """[images]; positions in `labels`."""
    labels: tuple[str, ...]
    indices: Integers
    """[images]; positions in the source's split."""
    features: Floats | None = None
    """[images, width], for a recipe that builds on an encoder. The pixels then have the size 0."""
    unencoded: tuple[int, ...] = ()
    """The positions of sound images that were left out because the encoder fails on them."""
    marks: Marks | None = None
    """[images, labels], for multi-label data."""

    @property
    def inputs(self) -> ModelInput:
        return self.pixels if self.features is None else self.features

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def counts(self) -> Integers:
        """[labels]; images of each label."""
        if self.marks is not None:
            counts: Integers = (self.marks > 0).sum(0)
            return counts
        return np.bincount(self.targets, minlength=len(self.labels))

    def take(self, rows: Integers) -> "Dataset":
        features = None if self.features is None else self.features[rows]
        targets, indices = self.targets[rows], self.indices[rows]
        marks = None if self.marks is None else self.marks[rows]
        return Dataset(self.pixels[rows], targets, self.labels, indices, features, marks=marks)


class Source(ABC):
    """Labelled images in a fixed order. Opening one reads no image."""

    spec: str
    """What `--data` takes to open it again, from any working folder."""
    mirror_safe = True
    """False where a mirrored image means something else, as with text."""

    @cached_property
    def table(self) -> Table:
        """A source either sets this when it is opened, or works it out on first use."""
        raise NotImplementedError

    @property
    def options(self) -> DataOptions:
        return split_spec(self.spec)[1]

    @cached_property
    def _usable(self) -> list[Row]:
        if self.options.kind == MULTI_LABEL:
            return self.table.labelled
        check_one_label(self.table, self.options)
        return [row for row in self.table.rows if len(row.labels) == 1]

    @cached_property
    def rows(self) -> dict[Split, list[Row]]:
        """A row for each image. Where a file has frames, they are more than the table's."""
        return self.listed

    @cached_property
    def listed(self) -> dict[Split, list[Row]]:
        """The table's rows that are used."""
        test = "test" if any(row.split == "test" for row in self._usable) else "validation"
        kinds = zip(SPLITS, ("train", test), strict=True)
        return {split: [r for r in self._usable if r.split == kind] for split, kind in kinds}

    @cached_property
    def labels(self) -> tuple[str, ...]:
        rows = (row for split in SPLITS for row in self.listed[split])
        given = (label for row in rows for label in (*row.labels, *row.unknown))
        return merge_labels([*self.table.classes, *given], self.spec)

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of the training split. It needs no heavy import, as serving clients call it."""

    def earlier_fingerprints(self) -> tuple[str, ...]:
        """The fingerprints that the same files and table had under earlier decoders."""
        return ()

    def files(self) -> list[Path]:
        """The files that hold the training split, for noticing a change without reading them."""
        return []

    def skipped(self, split: Split) -> list[Skipped]:
        """What was left out of a split before any image was decoded."""
        usable = set(map(id, self._usable))
        found = [
            (kind, Skipped(name, reason))
            for (kind, reason), names in self.table.skipped.items()
            for name in names
        ]
        found += [
            (row.split, Skipped(row.place, "a row with several labels"))
            for row in self.table.rows
            if row.labels and id(row) not in usable
        ]
        return [each for kind, each in found if (kind == "train") == (split == "train")]

    def notes(self) -> list[str]:
        """Doubts about the layout, one line each."""
        unused = len(self._usable) - sum(map(len, self.listed.values()))
        note = f"{unused} validation images are not used, as there is a test split"
        return self.table.notes + [note] * (unused > 0)

    def remarks(self, split: Split) -> list[str]:
        """The notes and what was skipped, in a few lines for a log."""
        return self.notes() + summarise(self.skipped(split))

    def targets(self, split: Split) -> Integers:
        """[images]; positions in `labels`. Empty if the source has no such split.

        Multi-label data is only divided by these: an image's first finding, or else the first
        of all. Its truths are its `marks`.
        """
        marks = self.marks(split)
        return self._targets[split].copy() if marks is None else (marks > 0).argmax(1)

    def is_good(self, split: Split) -> Mask:
        """[images]; whether each is of the class `normal`, or else of one that is called good."""
        return np.isin(self.targets(split), list(map(self.labels.index, self.good_labels)))

    @cached_property
    def good_labels(self) -> list[str]:
        """The classes of good parts. Raises where none can be told, as a guess could invert all."""
        if good := good_classes(self.labels, self.options.normal):
            return good
        unlabelled = sum(not row.labels for row in self.table.rows)
        raise InvalidInput(
            f"no class of {split_spec(self.spec)[0]!r} is known to be the good parts: it has "
            f"{listed(self.labels)}{f' and {unlabelled} images with no label' * (unlabelled > 0)}; "
            "name the good one with --normal, or label the good parts "
            f"{self.options.normal or GOOD!r}, as a folder of that name does"
        )

    def masks(self, split: Split, indices: Integers) -> Iterator[bytes | None]:
        """The mask file of each image at `indices`, which must be ascending, if it has one."""
        return (None for _ in indices)

    def marks(self, split: Split) -> Marks | None:
        """[images, labels], if the data is multi-label."""
        return self._marks[split] if self.options.kind == MULTI_LABEL else None

    @cached_property
    def _marks(self) -> dict[Split, Marks]:
        if not self.labels:
            raise InvalidInput(f"{self.spec} names no finding; see `coinfer check --sheet`")
        columns = {label_key(label): column for column, label in enumerate(self.labels)}
        marks = {s: np.zeros((len(self.rows[s]), len(columns)), np.int8) for s in SPLITS}
        for split in SPLITS:
            for own, row in zip(marks[split], self.rows[split], strict=True):
                own[[columns[label_key(label)] for label in row.unknown]] = NOT_KNOWN
                own[[columns[label_key(label)] for label in row.labels]] = 1
        return marks

    def dataset(self, split: Split, indices: Integers, pixels: Pixels) -> Dataset:
        """The images at `indices`, with their labels."""
        marks = self.marks(split)
        marks = None if marks is None else marks[indices]
        return Dataset(pixels, self.targets(split)[indices], self.labels, indices, marks=marks)

    @cached_property
    def _targets(self) -> dict[Split, Integers]:
        positions = {label_key(label): position for position, label in enumerate(self.labels)}
        spellings = {row.labels[0] for rows in self.rows.values() for row in rows}
        known = {label: positions[label_key(label)] for label in spellings}
        return {s: np.array([known[r.labels[0]] for r in self.rows[s]], np.int64) for s in SPLITS}

    def groups(self, split: Split) -> Integers:
        """[images]; equal for the images of one group, such as a patient, in either split.

        An image of no stated group is a group by itself.
        """
        return self._group_numbers[split]

    def group_names(self, split: Split) -> Sequence[str]:
        """Each image's group as the data spells it, or blank. It must never reach a log."""
        return [row.group for row in self.rows[split]]

    def case_names(self, split: Split) -> Sequence[str]:
        """What each image gets one answer with: its stated group or its study, or blank."""
        return self.group_names(split)

    def sites(self, split: Split) -> Sequence[str] | None:
        """Each image's site, or blank. None if the data names no sites."""
        sites = [row.site for row in self.rows[split]]
        return sites if any(sites) else None

    @cached_property
    def _group_numbers(self) -> dict[Split, Integers]:
        numbers: dict[object, int] = {}

        def number(name: str) -> int:
            return numbers.setdefault(label_key(name) or object(), len(numbers))

        return {s: np.fromiter(map(number, self.group_names(s)), np.int64) for s in SPLITS}

    @abstractmethod
    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        """The name and file content of each image at `indices`, which must be ascending."""

    def origins(self, split: Split, indices: Integers) -> Iterator[tuple[str, int]]:
        """The SHA-256 of each image's file, and the index of its frame there."""
        return ((hashlib.sha256(data).hexdigest(), 0) for _, data in self.encoded(split, indices))

    def _contents(
        self, split: Split, indices: Integers
    ) -> Iterator[tuple[str, bytes | Image.Image]]:
        """As `encoded`, but a picture that the source has had to decode may come as it is."""
        return self.encoded(split, indices)

    def load(
        self,
        split: Split,
        size: int,
        indices: Integers | None = None,
        progress: Callable[[float], None] = lambda done: None,
    ) -> Dataset:
        """Decode a split, or part of it, in ascending order. Damaged images are left out."""
        for remark in self.remarks(split):
            log.warning("%s", remark)
        count = len(self.targets(split) if indices is None else indices)
        images = _logged(self.decoded(split, size, indices, progress))
        return self.gather(split, size, count, images)

    def decoded(
        self,
        split: Split,
        size: int,
        indices: Integers | None = None,
        progress: Callable[[float], None] = lambda done: None,
    ) -> Iterator[Decoded]:
        """One image at a time, in ascending order."""
        indices = np.arange(len(self.targets(split))) if indices is None else np.sort(indices)
        for row, (name, data) in enumerate(self._contents(split, indices)):
            position = int(indices[row])
            try:
                image = open_image(data) if isinstance(data, bytes) else data
                # A JPEG file that is decoded small forgets its size.
                stored_size, pixels = image.size, to_pixels(image, size)
                yield Decoded(
                    position, name, pixels, depth=depth_of(image), stored_size=stored_size
                )
            except (BadImage, TooLarge) as error:
                yield Decoded(position, name, None, problem=str(error))
            progress((row + 1) / len(indices))

    def gather(self, split: Split, size: int, count: int, images: Iterable[Decoded]) -> Dataset:
        """The readable ones of `count` images."""
        pixels = np.empty((count, size, size, 3), np.uint8)
        kept: list[int] = []
        for image in images:
            if image.pixels is not None:
                pixels[len(kept)] = image.pixels
                kept.append(image.position)
        return self.dataset(split, np.array(kept, np.int64), pixels[: len(kept)])


def _logged(images: Iterable[Decoded]) -> Iterator[Decoded]:
    damaged, total = 0, 0
    for image in images:
        if image.problem:
            log.warning("skipped %r: %s", image.name, image.problem)
        damaged, total = damaged + bool(image.problem), total + 1
        yield image
    if damaged:
        log.warning("skipped %d of %d images", damaged, total)


def some(names: Sequence[str]) -> str:
    """The first few, and a count of the rest."""
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(repr, names[:_MOST_NAMED])) + more


def summarise(skipped: Iterable[Skipped]) -> list[str]:
    """One line for each reason."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in skipped:
        by_reason.setdefault(reason, []).append(name)
    return [f"skipped {len(names)}, {some(names)}: {why}" for why, names in by_reason.items()]


def split_named_in(text: str) -> str | None:
    """The last word that names a split decides, so `test_run/train-0.parquet` is for training."""
    words = reversed(re.split(r"[^a-z]+", text.lower()))
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def merge_labels(spellings: Iterable[str], place: str) -> tuple[str, ...]:
    """The distinct classes, each as it was first spelt."""
    labels: dict[str, str] = {}
    for label in dict.fromkeys(spellings):
        # An archive from Windows may unpack to names that are not UTF-8.
        if not label_key(label) or label.encode(errors="replace").decode() != label:
            raise InvalidInput(f"the class {label!a} in {place} is blank or not UTF-8; rename it")
        check_text("class", tidy_label(label), 255)
        labels.setdefault(label_key(label), tidy_label(label))
    return tuple(labels.values())


def digest_files(named_files: Iterable[tuple[str, Path]]) -> str:
    """A digest of names and contents, so that moving or touching the files changes nothing."""
    digest = hashlib.sha256()
    for name, path in named_files:
        with path.open("rb") as file:
            digest.update(ascii(name).encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def with_decoder(digest: str, starts: Iterable[bytes]) -> str:
    """The fingerprint of images with this digest, whose files begin with `starts`.

    It is the digest itself for ordinary files, so that a new decoder trains nothing else again.
    """
    version = max((decoder_version(start[:SIGNATURE_BYTES]) for start in starts), default=0)
    return rehash(digest, f"decoder {version}") if version else digest


def rehash(digest: str, fact: str) -> str:
    return hashlib.sha256(f"{digest} {fact}".encode()).hexdigest()
