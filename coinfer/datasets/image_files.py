"""Image files with their labels, whether those came from folders, file names or a sheet."""

import hashlib
import io
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from coinfer.core.arrays import Integers
from coinfer.core.kinds import ANOMALY
from coinfer.core.labels import label_key
from coinfer.datasets.mask_files import united
from coinfer.datasets.options import NO_COLUMN
from coinfer.datasets.source import SPLITS, Source, Split, digest_files, rehash, with_decoder
from coinfer.datasets.table import Row, Table
from coinfer.errors import BadImage, TooLarge
from coinfer.images.decoding import Unreadable, frame_count, frames, open_image
from coinfer.images.files import SIGNATURE_BYTES, read_image_file
from coinfer.images.isolated import dicom_header

log = logging.getLogger(__name__)


class _Header(NamedTuple):
    """What a file's DICOM tags say. Any other file has the defaults."""

    patient: str = ""
    study: str = ""
    frames: int = 1
    problem: str = ""
    """Why none of its frames is used."""


class ImageFiles(Source):
    """Sidecars and other files that are no images take no position, so they change no shard.

    Each frame of a DICOM file takes one. `files` and `labels` need no header, as a client asks
    for them whenever it looks for a change.
    """

    def __init__(self, spec: str, table: Table) -> None:
        self.spec = spec
        self.table = table
        self._no_groups = self.options.group_column == NO_COLUMN
        self._header = cache(_read_header)
        self._file_digest = cache(_file_digest)

    @cached_property
    def rows(self) -> dict[Split, list[Row]]:
        return {
            split: [
                replace(row, member=frame) if frame else row
                for row in self.listed[split]
                for frame in range(self._header(row.file).frames)
            ]
            for split in SPLITS
        }

    def files(self) -> list[Path]:
        return [*self.table.sheets, *(row.file for row in self.listed["train"])]

    def fingerprint(self) -> str:
        fingerprint = self._with_frames(self._first_frames_fingerprint)
        if self.options.kind != ANOMALY:
            return fingerprint
        return rehash(fingerprint, f"good {np.flatnonzero(self.is_good('train')).tolist()}")

    def earlier_fingerprints(self) -> tuple[str, ...]:
        if self.options.kind == ANOMALY:
            return ()
        return self._digest, rehash(self._digest, "reading 2"), self._first_frames_fingerprint

    @cached_property
    def _first_frames_fingerprint(self) -> str:
        return with_decoder(self._digest, (_start(row.file) for row in self.listed["train"]))

    def _with_frames(self, fingerprint: str) -> str:
        """Data with no multi-frame file keeps its fingerprint, and so its models."""
        headers = (self._header(row.file) for row in self.listed["train"])
        has_frames = any(header.frames > 1 or header.problem for header in headers)
        return rehash(fingerprint, "all frames") if has_frames else fingerprint

    @cached_property
    def _digest(self) -> str:
        rows = self.listed["train"]
        digest = digest_files((row.label, row.file) for row in rows)
        columns = [(label_key(row.site), label_key(row.group)) for row in rows]
        if self._no_groups or any(map(any, columns)):
            facts = json.dumps([digest, self._no_groups, columns])
            digest = hashlib.sha256(facts.encode()).hexdigest()
        return digest

    def group_names(self, split: Split) -> Sequence[str]:
        return self._group_names[split]

    @cached_property
    def _group_names(self) -> dict[Split, list[str]]:
        return {split: list(map(self._group_name, self.rows[split])) for split in SPLITS}

    def _group_name(self, row: Row) -> str:
        """A file's frames are always one group. Named by its content, it survives a move."""
        header = self._header(row.file)
        stated = "" if self._no_groups else row.group or header.patient
        return stated or (f"file {self._file_digest(row.file)}" if header.frames > 1 else "")

    def case_names(self, split: Split) -> Sequence[str]:
        """Each image's group in the sheet, else its study, else its file if that has frames."""
        headers = ((row, self._header(row.file)) for row in self.rows[split])
        return [
            row.group or header.study or (str(row.file) if header.frames > 1 else "")
            for row, header in headers
        ]

    def origins(self, split: Split, indices: Integers) -> Iterator[tuple[str, int]]:
        for path, members in self._by_file(split, indices):
            digest = _file_digest(path)
            yield from ((digest, member) for member in members)

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        """A frame comes as a PNG file of its own."""
        for name, content in self._contents(split, indices):
            yield name, content if isinstance(content, bytes) else _png(content)

    def masks(self, split: Split, indices: Integers) -> Iterator[bytes | None]:
        for index in indices:
            paths = self.table.masks.get(image := self.rows[split][index].file)
            try:
                yield united(paths) if paths else None
            except (BadImage, TooLarge) as error:
                log.warning("skipped the mask of %r: %s", str(image), error)
                yield None

    def _contents(
        self, split: Split, indices: Integers
    ) -> Iterator[tuple[str, bytes | Image.Image]]:
        for path, members in self._by_file(split, indices):
            header = self._header(path)
            if header.frames > 1:
                names = (f"{path} frame {member + 1}" for member in members)
                yield from zip(names, _frames(path, header.frames, members), strict=True)
            else:
                content = Unreadable.because(header.problem) if header.problem else _content(path)
                yield from ((str(path), content) for _ in members)

    def _by_file(self, split: Split, indices: Integers) -> Iterator[tuple[Path, list[int]]]:
        chosen = (self.rows[split][index] for index in indices)
        for path, rows in groupby(chosen, lambda row: row.file):
            yield path, [row.member for row in rows]


def _read_header(path: Path) -> _Header:
    if (image := dicom_header(path)) is None:
        return _Header()
    try:
        return _Header(image.patient, image.study, frame_count(image))
    except TooLarge as error:
        return _Header(image.patient, image.study, problem=str(error))


def _frames(path: Path, count: int, indices: list[int]) -> Iterator[bytes | Image.Image]:
    """The frames at `indices`, of a file that had `count` when it was listed.

    Those after a damaged one are not tried, since each could hang the decoder anew.
    """
    left = len(indices)
    try:
        image = open_image(_content(path))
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


def _file_digest(path: Path) -> str:
    return hashlib.sha256(_content(path)).hexdigest()


def _content(path: Path) -> bytes:
    """A file that has gone since the listing is skipped like an empty one."""
    with suppress(BadImage):
        return read_image_file(path)
    return b""


def _start(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(SIGNATURE_BYTES)
    return b""
