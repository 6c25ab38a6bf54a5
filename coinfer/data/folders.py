"""A folder of class folders, with or without `train/` and `test/` above them."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from coinfer.arrays import Integers
from coinfer.data.source import Source, Split, digest_files
from coinfer.labels import label_key, tidy_label

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
_TEST_FOLDERS = ("test", "val", "valid", "validation")


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def visible_files(folder: Path) -> list[Path]:
    """Every file below a folder, in a fixed order, less what file managers leave behind."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not _is_litter(name)]
        found += [Path(parent, name) for name in names if not _is_litter(name)]
    return sorted(path for path in found if path.is_file())


def _subfolders(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_dir() and not _is_litter(p.name))


def _labelled_files(folder: Path | None) -> list[tuple[str, Path]]:
    classes = _subfolders(folder) if folder else []
    return [(tidy_label(group.name), path) for group in classes for path in visible_files(group)]


class ClassFolders(Source):
    def __init__(self, folder: Path) -> None:
        self.spec = str(folder)
        top = {label_key(path.name): path for path in _subfolders(folder)}
        # `train` beside `car` and `bus` is a class: a split has class folders inside it.
        split = {name: path for name, path in top.items() if _subfolders(path)}
        test = next((split[name] for name in _TEST_FOLDERS if name in split), None)
        self._files: dict[Split, list[tuple[str, Path]]] = {
            "train": _labelled_files(split.get("train", None if test else folder)),
            "test": _labelled_files(test),
        }

    @cached_property
    def labels(self) -> tuple[str, ...]:
        spellings: dict[str, str] = {}
        for label, _ in self._files["train"] + self._files["test"]:
            spellings.setdefault(label_key(label), label)
        return tuple(spellings.values())

    def files(self) -> list[Path]:
        return [path for _, path in self._files["train"]]

    def fingerprint(self) -> str:
        return digest_files(self._files["train"])

    def targets(self, split: Split) -> Integers:
        positions = {label_key(label): position for position, label in enumerate(self.labels)}
        return np.array([positions[label_key(label)] for label, _ in self._files[split]], np.int64)

    def encoded(self, split: Split, indices: Integers) -> Iterator[tuple[str, bytes]]:
        for index in indices:
            path = self._files[split][index][1]
            yield str(path), path.read_bytes()
