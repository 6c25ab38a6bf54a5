"""The copies of its models that a site keeps for snapshots, and their withdrawal."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from coinfer.core.documents import parse_document
from coinfer.core.storage import digest_bytes, publish_folder, write_file
from coinfer.errors import BadFormat
from coinfer.models.manifest import damaged, read_manifest, verify_files

FORMAT_VERSION = 1


class Note(BaseModel):
    format_version: int = FORMAT_VERSION
    site: str
    task: str
    model_id: str
    snapshots: tuple[str, ...]


@dataclass(frozen=True)
class KeptModel:
    path: Path

    @classmethod
    def of(cls, state: Path, site: str, model_id: str) -> Self:
        return cls(state / "kept" / digest_bytes(f"{site}\0{model_id}".encode())[:16])

    @classmethod
    def all_in(cls, state: Path) -> Iterator[tuple[Self, Note]]:
        for each in map(cls, sorted(state.glob("kept/[!.]*"))):
            with suppress(BadFormat):
                if note := each.note():
                    yield each, note

    @property
    def folder(self) -> Path:
        return self.path / "model"

    @property
    def is_withdrawn(self) -> bool:
        return (self.path / "withdrawn").exists()

    def note(self) -> Note | None:
        if not (file := self.path / "note.json").exists():
            return None
        return parse_document(Note, file.read_bytes(), str(file), FORMAT_VERSION, "restore it")

    def keep(self, note: Note, origin: Path, is_constant: bool) -> None:
        """Files that never change are linked, where the disk can."""

        def copy(source: str, target: str) -> None:
            with suppress(OSError):
                if is_constant:
                    return os.link(source, target)
            shutil.copy2(source, target)

        if self.note() != note:
            write_file(self.path / "note.json", note.model_dump_json().encode())
        if not self.folder.exists():
            with publish_folder(self.folder) as staged:
                shutil.copytree(origin, staged, copy_function=copy, dirs_exist_ok=True)
                if (manifest := read_manifest(staged)).model_id != note.model_id:
                    raise damaged(origin, "it has been replaced")
                verify_files(staged, manifest)

    def withdraw(self) -> None:
        write_file(self.path / "withdrawn", b"")
        shutil.rmtree(self.folder, ignore_errors=True)
