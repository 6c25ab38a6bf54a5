"""Data whose files may be DICOM or TIFF stacks. Each frame is an image with its file's labels."""

import hashlib
import io
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

from PIL import Image

from coinfer.core.arrays import Integers
from coinfer.datasets.options import NO_COLUMN
from coinfer.datasets.source import SPLITS, Source, Split, rehash
from coinfer.datasets.table import Row
from coinfer.errors import BadImage, TooLarge
from coinfer.images.decoding import Unreadable, frame_count, frames, open_image, stack_header


class Header(NamedTuple):
    """What the tags of a DICOM file or a TIFF stack say. Any other file has the defaults."""

    format: str = ""
    patient: str = ""
    study: str = ""
    frames: int = 1
    problem: str = ""
    """Why none of its frames is used."""

    @property
    def is_stack(self) -> bool:
        return self.frames > 1 or bool(self.problem)

    def case(self, name: str) -> str:
        """Its study, else the `name` of its file if that has frames, else blank."""
        return self.study or (name if self.frames > 1 else "")


_PLAIN = Header()


def header_at(path: Path) -> Header:
    with suppress(OSError, ValueError), path.open("rb") as file:
        return _header_of(file)
    return _PLAIN


def header_in(data: bytes) -> Header:
    return _header_of(io.BytesIO(data))


def _header_of(file: BinaryIO) -> Header:
    if (image := stack_header(file)) is None:
        return _PLAIN
    header = Header(image.format, image.patient, image.study)
    try:
        return header._replace(frames=frame_count(image))
    except TooLarge as error:
        return header._replace(problem=str(error))


class FramedSource(Source):
    """A source in which each frame of a file takes a position.

    `files` and `labels` need no header, as a client asks for them whenever it looks for a change.
    """

    @abstractmethod
    def _read(self, rows: Sequence[Row]) -> Iterator[tuple[str, bytes]]:
        """The name and the whole file of each of some ascending rows."""

    @abstractmethod
    def _read_headers(self, rows: Sequence[Row]) -> list[Header]: ...

    @abstractmethod
    def _place(self, row: Row) -> str:
        """A name for a row's file that no other has."""

    @cached_property
    def _headers(self) -> Callable[[Split], list[Header]]:
        """One for each listed row."""
        return cache(lambda split: self._read_headers(self.listed[split]))

    @cached_property
    def _owners(self) -> dict[Split, list[int]]:
        """For each image, the position of its file among the listed rows."""
        return {
            split: [n for n, each in enumerate(self._headers(split)) for _ in range(each.frames)]
            for split in SPLITS
        }

    @cached_property
    def rows(self) -> dict[Split, list[Row]]:
        return {
            split: [
                replace(row, frame=frame) if frame else row
                for row, header in self._described(split)
                for frame in range(header.frames)
            ]
            for split in SPLITS
        }

    def _described(self, split: Split) -> Iterator[tuple[Row, Header]]:
        return zip(self.listed[split], self._headers(split), strict=True)

    def _with_frames(self, fingerprint: str) -> str:
        """Data with no stack keeps its fingerprint, and so its models."""
        formats = {header.format for header in self._headers("train") if header.is_stack}
        if "DICOM" in formats:
            fingerprint = rehash(fingerprint, "all frames")
        return rehash(fingerprint, "all pages") if "TIFF" in formats else fingerprint

    @property
    def _no_groups(self) -> bool:
        return self.options.group_column == NO_COLUMN

    def group_names(self, split: Split) -> Sequence[str]:
        return self._group_names[split]

    @cached_property
    def _group_names(self) -> dict[Split, list[str]]:
        return {split: self._groups_of(split) for split in SPLITS}

    def _groups_of(self, split: Split) -> list[str]:
        """A file's frames are always one group. Named by its content, it survives a move."""
        rows, headers, no_groups = self.listed[split], self._headers(split), self._no_groups
        names = ["" if no_groups else r.group or h.patient for r, h in self._described(split)]
        nameless = [n for n, header in enumerate(headers) if header.frames > 1 and not names[n]]
        for n, (_, data) in zip(nameless, self._read([rows[n] for n in nameless]), strict=True):
            names[n] = f"file {hashlib.sha256(data).hexdigest()}"
        return [names[n] for n in self._owners[split]]

    def case_names(self, split: Split) -> Sequence[str]:
        """Each image's group in the table, else its study, else its file if that has frames."""
        names = [r.group or header.case(self._place(r)) for r, header in self._described(split)]
        return [names[n] for n in self._owners[split]]

    def origins(self, split: Split, indices: Integers) -> Iterator[tuple[str, int]]:
        for _, data, _, wanted in self._by_file(split, indices):
            digest = hashlib.sha256(data).hexdigest()
            yield from ((digest, frame) for frame in wanted)

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        """A frame comes as a PNG file of its own."""
        for name, content in self._contents(split, indices):
            yield name, content if isinstance(content, bytes) else _png(content)

    def _contents(
        self, split: Split, indices: Integers
    ) -> Iterator[tuple[str, bytes | Image.Image]]:
        for name, data, header, wanted in self._by_file(split, indices):
            if header.frames > 1:
                names = (f"{name} frame {frame + 1}" for frame in wanted)
                yield from zip(names, _frames(data, header.frames, wanted), strict=True)
            else:
                content = Unreadable.because(header.problem) if header.problem else data
                yield from ((name, content) for _ in wanted)

    def _by_file(
        self, split: Split, indices: Integers
    ) -> Iterator[tuple[str, bytes, Header, list[int]]]:
        """Each file that has some of the images at `indices`, with the frames that those are."""
        rows, runs = self.rows[split], groupby(indices, self._owners[split].__getitem__)
        wanted = [(n, [rows[index].frame for index in run]) for n, run in runs]
        files = self._read([self.listed[split][n] for n, _ in wanted])
        for (name, data), (n, own) in zip(files, wanted, strict=True):
            yield name, data, self._headers(split)[n], own


def _frames(data: bytes, count: int, indices: list[int]) -> Iterator[bytes | Image.Image]:
    """The frames at `indices`, of a file that had `count` when it was listed.

    Those after a damaged one are not tried, since each could hang the decoder anew.
    """
    left = len(indices)
    try:
        image = open_image(data)
        if frame_count(image) != count:
            raise BadImage("the file has changed since it was listed; try again")
        with closing(frames(image, indices)) as pictures:
            for picture in pictures:
                left -= 1
                yield picture
    except (BadImage, TooLarge) as error:
        yield from [Unreadable.because(error)] * left


def _png(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
