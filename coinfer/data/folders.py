"""A folder of class folders, with or without `train/` and `test/` above them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.labels import label_key, tidy_label
from coinfer.data.files import is_image, loose_images, read_image_file, visible_files
from coinfer.data.layout import class_folders
from coinfer.data.source import Source, Split, digest_files, merge_labels
from coinfer.errors import BadImage


class ClassFolders(Source):
    """Sidecars and other files that are no images take no position, so they change no shard."""

    def __init__(self, folder: Path) -> None:
        self.spec = str(folder)
        self._files: dict[Split, list[tuple[str, Path]]] = {}
        self._remarks: dict[Split, list[str]] = {}
        for split, classes in class_folders(folder).items():
            self._files[split], self._remarks[split] = _list(classes)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        files = self._files["train"] + self._files["test"]
        return merge_labels((label for label, _ in files), self.spec)

    def files(self) -> list[Path]:
        return [path for _, path in self._files["train"]]

    def remarks(self, split: Split) -> list[str]:
        return self._remarks[split]

    def fingerprint(self) -> str:
        return digest_files(self._files["train"])

    def targets(self, split: Split) -> Integers:
        positions = {label_key(label): position for position, label in enumerate(self.labels)}
        return np.array([positions[label_key(label)] for label, _ in self._files[split]], np.int64)

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        for index in indices:
            path, data = self._files[split][index][1], b""
            # A file that has gone since the listing is skipped like an empty one.
            with suppress(BadImage):
                data = read_image_file(path)
            yield str(path), data


def _list(classes: list[Path]) -> tuple[list[tuple[str, Path]], list[str]]:
    """Each image with its label, and remarks on what was left out."""
    images: list[tuple[str, Path]] = []
    remarks, foreign = [], []
    for group in classes:
        before, label = len(images), tidy_label(group.name)
        for path in visible_files(group):
            if not os.access(path, os.R_OK):
                remarks.append(f"skipped {str(path)!r}: cannot be read; check its permissions")
            elif is_image(path):
                images.append((label, path))
            else:
                foreign.append(path)
        if len(images) == before:
            remarks.append(f"skipped the class {str(group)!r}: it holds no image")
    loose = loose_images(classes[0].parent) if classes else []
    for paths, cause in [(foreign, "not an image"), (loose, "in no class folder")]:
        if paths:
            more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
            remarks.append(f"skipped {str(paths[0])!r}{more}: {cause}")
    return images, remarks
