"""Image files with their labels, whether those came from folders, file names or a sheet."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from coinfer.core.arrays import Integers
from coinfer.core.labels import label_key
from coinfer.datasets.options import NO_COLUMN
from coinfer.datasets.source import SPLITS, Source, Split, digest_files, rehash, with_decoder
from coinfer.datasets.table import Table
from coinfer.errors import BadImage
from coinfer.images.files import SIGNATURE_BYTES, is_dicom, read_image_file
from coinfer.images.isolated import IsolatedImage


class ImageFiles(Source):
    """Sidecars and other files that are no images take no position, so they change no shard."""

    def __init__(self, spec: str, table: Table) -> None:
        self.spec = spec
        self.table = table
        self._no_groups = self.options.group_column == NO_COLUMN

    def files(self) -> list[Path]:
        return [*self.table.sheets, *(row.file for row in self.rows["train"])]

    def fingerprint(self) -> str:
        return with_decoder(self._digest, (_start(row.file) for row in self.rows["train"]))

    def earlier_fingerprints(self) -> tuple[str, ...]:
        return self._digest, rehash(self._digest, "reading 2")

    @cached_property
    def _digest(self) -> str:
        rows = self.rows["train"]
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
        return {
            split: [
                "" if self._no_groups else r.group or _patient(r.file) for r in self.rows[split]
            ]
            for split in SPLITS
        }

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        for index in indices:
            path = self.rows[split][index].file
            yield str(path), _content(path)


def _content(path: Path) -> bytes:
    """A file that has gone since the listing is skipped like an empty one."""
    with suppress(BadImage):
        return read_image_file(path)
    return b""


def _start(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(SIGNATURE_BYTES)
    return b""


def _patient(path: Path) -> str:
    if is_dicom(_start(path)):
        with suppress(OSError, BadImage), path.open("rb") as file:
            return IsolatedImage(file, "DICOM").patient
    return ""
