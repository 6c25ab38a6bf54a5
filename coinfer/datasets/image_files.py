"""Image files with their labels, whether those came from folders, file names or a sheet."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.kinds import ANOMALY
from coinfer.core.labels import label_key
from coinfer.datasets.frames import FramedSource, Header, header_at
from coinfer.datasets.mask_files import united
from coinfer.datasets.source import Split, digest_files, rehash, with_decoder
from coinfer.datasets.table import Row, Table
from coinfer.errors import BadImage, TooLarge
from coinfer.images.files import SIGNATURE_BYTES, read_image_file

log = logging.getLogger(__name__)


class ImageFiles(FramedSource):
    """Sidecars and other files that are no images take no position, so they change no shard."""

    def __init__(self, spec: str, table: Table) -> None:
        self.spec = spec
        self.table = table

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

    @cached_property
    def _digest(self) -> str:
        rows = self.listed["train"]
        digest = digest_files((row.label, row.file) for row in rows)
        columns = [(label_key(row.site), label_key(row.group)) for row in rows]
        if self._no_groups or any(map(any, columns)):
            facts = json.dumps([digest, self._no_groups, columns])
            digest = hashlib.sha256(facts.encode()).hexdigest()
        return digest

    def _read(self, rows: Sequence[Row]) -> Iterator[tuple[str, bytes]]:
        return ((str(row.file), _content(row.file)) for row in rows)

    def _read_headers(self, rows: Sequence[Row]) -> list[Header]:
        return [header_at(row.file) for row in rows]

    def _place(self, row: Row) -> str:
        return str(row.file)

    def masks(self, split: Split, indices: Integers) -> Iterator[bytes | None]:
        for index in indices:
            paths = self.table.masks.get(image := self.rows[split][index].file)
            try:
                yield united(paths) if paths else None
            except (BadImage, TooLarge) as error:
                log.warning("skipped the mask of %r: %s", str(image), error)
                yield None


def _content(path: Path) -> bytes:
    """A file that has gone since the listing is skipped like an empty one."""
    with suppress(BadImage):
        return read_image_file(path)
    return b""


def _start(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(SIGNATURE_BYTES)
    return b""
