"""A task's snapshots in its state folder, with a copy of each encoder that they use."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from coinfer.core.task_names import LIVE, task_name
from coinfer.errors import Unavailable
from coinfer.models.encoder_folder import EncoderFolder, fetch_encoder
from coinfer.tasks.artifacts import ArtifactFile
from coinfer.tasks.snapshot import Promotion, Snapshot

UNREADABLE = "(unreadable)"
"""Is promoted while the file that names one is damaged, so that `live` never answers unasked."""


class SnapshotFiles:
    def __init__(self, folder: Path) -> None:
        self.encoders = folder / "snapshot-encoders"
        self.promotion = ArtifactFile(
            folder / "promotion" / "promoted.json", "promotion", Promotion.from_bytes
        )
        self._folder = folder / "snapshots"
        self._files: dict[str, ArtifactFile[Snapshot]] = {}
        self.find_new()

    def find_new(self) -> bool:
        """Whether another aggregator on this folder has made one."""
        names: list[str] = []
        with suppress(OSError):
            names = [entry.name for entry in os.scandir(self._folder) if entry.is_dir()]
        new = {name: self._open(name) for name in names if name not in self._files}
        self._files = self._files | new
        return bool(new)

    def _open(self, name: str) -> ArtifactFile[Snapshot]:
        path = self._folder / name / "snapshot.json"
        return ArtifactFile(path, "snapshot", Snapshot.from_bytes, mode=0o600)

    def file(self, name: str) -> ArtifactFile[Snapshot]:
        """Whether or not there is such a snapshot yet."""
        return self._files.get(name) or self._open(task_name(name, "snapshot"))

    @property
    def files(self) -> list[ArtifactFile[Any]]:
        return [self.promotion, *self._files.values()]

    @property
    def every(self) -> dict[str, Snapshot]:
        values = ((name, file.installed.value) for name, file in self._files.items())
        return {name: value for name, value in values if value}

    @property
    def promoted(self) -> str:
        installed = self.promotion.installed
        return (
            installed.value.snapshot
            if installed.value
            else UNREADABLE
            if installed.damage
            else LIVE
        )

    def promote(self, name: str) -> None:
        content = None if name == LIVE else Promotion(snapshot=name).model_dump_json().encode()
        if self.promotion.installed.damage:
            self.promotion.installed = replace(self.promotion.installed, damage="")
        self.promotion.write(content)

    def sets(self) -> set[str]:
        """The ids of the images that their calibrations are fitted again on."""
        return {
            each.labelled.id
            for snapshot in self.every.values()
            for each in snapshot.frozen.every_calibration
            if each.labelled
        }

    def keep_encoder(self, encoder: EncoderFolder) -> None:
        def read(digest: str, name: str) -> Iterator[bytes]:
            with encoder.file(name).open("rb") as file:
                yield from iter(partial(file.read, 2**20), b"")

        try:
            fetch_encoder(self.encoders, encoder.digest, read, gpu=True)
        except OSError as error:
            raise Unavailable(
                f"the aggregator cannot store the encoder ({error.strerror}); check its --state"
            ) from error

    def sweep_encoders(self) -> None:
        used = {each.frozen.encoder.digest for each in self.every.values() if each.frozen.encoder}
        if not any(file.installed.damage for file in self._files.values()):
            for folder in self.encoders.glob("[!.]*"):
                if folder.name not in used:
                    shutil.rmtree(folder, ignore_errors=True)
