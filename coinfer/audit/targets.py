"""The model under attack, with the images that it trained on and those that it held out."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from coinfer.audit.matching import matched, strata_of
from coinfer.core.arrays import Integers, Mask, no_pixels
from coinfer.core.findings import Marks
from coinfer.core.labels import label_key
from coinfer.datasets.catalog import open_source
from coinfer.datasets.groups import group_ids
from coinfer.datasets.source import Dataset, Source, Split
from coinfer.errors import InvalidInput
from coinfer.learning.features import load_features
from coinfer.models.encoder_folder import EncoderFolder, read_encoder
from coinfer.models.manifest import Manifest, read_manifest
from coinfer.strategies import HEADS
from coinfer.strategies.patches.head import PatchesHead
from coinfer.strategies.ridge.head import RidgeHead

_FOREIGN_IMAGES = 500
_THUMBNAIL_SIZE = 32


class Unauditable(InvalidInput):
    """A model whose members are unknown. The message names no file, so it may leave the site."""


def columns(labels: Sequence[str], among: Sequence[str]) -> Integers:
    """[labels]; the position of each among others, or -1."""
    positions = {label_key(label): position for position, label in enumerate(among)}
    return np.array([positions.get(label_key(label), -1) for label in labels])


def has_gram_matrix(manifest: Manifest) -> bool:
    return manifest.head is not None and issubclass(HEADS[manifest.head].head, RidgeHead)


def has_bank(manifest: Manifest) -> bool:
    return manifest.head == PatchesHead.kind


@dataclass(frozen=True)
class TargetModel:
    name: str
    manifest: Manifest
    source: Source
    folder: Path | None = None
    """The model's folder. A head on an encoder cannot be audited without it."""

    @cached_property
    def encoder(self) -> EncoderFolder | None:
        return read_encoder(self.folder) if self.folder and self.manifest.head else None

    @property
    def indices(self) -> Integers:
        """Positions of all its images in the training split. For a bank, of the good ones."""
        indices = np.array(self.manifest.trained_on + self.manifest.held_out)
        # A bank holds every bad part out, so an attack would only find the defects.
        return (
            indices[self.source.is_good("train")[indices]] if has_bank(self.manifest) else indices
        )

    @cached_property
    def grouped(self) -> tuple[Integers, Integers]:
        """The readable ones of `indices`, ascending, and the group of each."""
        images = self.source.load("train", _THUMBNAIL_SIZE, self.indices)
        return images.indices, group_ids(images.pixels, self.source.groups("train")[images.indices])

    @cached_property
    def straddling(self) -> Integers:
        """Images whose group is on both sides of the hold-out, as older models allowed."""
        indices, groups = self.grouped
        is_member = self.is_member(indices)
        return indices[np.isin(groups, np.intersect1d(groups[is_member], groups[~is_member]))]

    @cached_property
    def representatives(self) -> Integers:
        """One image of each group, as the statistical tests take images to be independent."""
        indices, groups = self.grouped
        order = np.random.default_rng(0).permutation(len(indices))
        chosen = indices[order[np.unique(groups[order], return_index=True)[1]]]
        return self.indices[np.isin(self.indices, chosen)]

    @property
    def candidates(self) -> Integers:
        """The images that can be judged as members or as non-members."""
        return self.representatives[~np.isin(self.representatives, self.straddling)]

    def is_member(self, indices: Integers) -> Mask:
        return np.isin(indices, self.manifest.trained_on)

    @cached_property
    def marks(self) -> Marks | None:
        """[the training split's images, the model's findings], for a multi-label model."""
        marks = self.source.marks("train")
        return (
            None if marks is None else marks[:, columns(self.manifest.labels, self.source.labels)]
        )

    @cached_property
    def _classes(self) -> Integers:
        """What `representatives` are matched by, at their positions in the training split."""
        classes = self.source.targets("train")
        if self.marks is not None:
            classes[self.representatives] = strata_of(self.marks[self.representatives])
        return classes

    @property
    def foldable(self) -> Integers:
        """One image of each group that can be held out without taking its class away."""
        classes = self._classes[self.representatives]
        return self.representatives[np.bincount(classes)[classes] > 1]

    def sample(self, indices: Integers, most: int) -> Integers:
        """Members and non-members among `indices`, class for class. The same each time."""
        rows = matched(
            self._classes[indices], self.is_member(indices), most, np.random.default_rng(0)
        )
        return np.sort(indices[rows])

    def load(
        self,
        indices: Integers,
        size: int | None = None,
        encoder: EncoderFolder | None = None,
        split: Split = "train",
        progress: Callable[[float], None] = lambda done: None,
    ) -> Dataset:
        """The images in ascending order, labelled as the model's answers are.

        They have `encoder`'s features, and pixels at `size`: by default the model's, and none at 0.
        """
        source, labels, features = self.source, self.manifest.labels, None
        if encoder:
            data = load_features(source, split, encoder, indices, self._feature_state, progress)
            indices, features = data.indices, data.features
        pixels = no_pixels(len(indices))
        if size != 0:
            data = source.load(split, size or self.manifest.input_size, indices)
            indices, pixels = data.indices, data.pixels
        if self.marks is not None:
            marks = self.marks[indices]
            return Dataset(pixels, (marks > 0).argmax(1), labels, indices, features, marks=marks)
        targets = columns(source.labels, labels)[source.targets(split)[indices]]
        return Dataset(pixels, targets, labels, indices, features)

    @property
    def _feature_state(self) -> Path | None:
        """The state folder that the model lies in, as its client has kept the features there."""
        state = self.folder.resolve().parent.parent if self.folder else None
        return state if state and os.access(state / "features", os.W_OK) else None

    def foreign(self) -> tuple[Split, Integers]:
        """Images of the classes that it has a label for, but no training image of."""
        split: Split = "test" if len(self.source.targets("test")) else "train"
        targets = columns(self.source.labels, self.manifest.labels)[self.source.targets(split)]
        lacking = np.flatnonzero(np.array(self.manifest.counts) == 0)
        rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(targets, lacking)))
        return split, rows[:_FOREIGN_IMAGES]


def open_target(name: str, folder: Path, data: Iterable[str], state: Path) -> TargetModel:
    """The model in `folder`, with the first of `data` that still matches its manifest."""
    manifest = read_manifest(folder)
    if not (manifest.fingerprint and manifest.trained_on):
        raise Unauditable(
            f"the manifest of {name!r} does not say which images it was trained on; "
            "only a model that coinfer trained can be audited"
        )
    for spec in data:
        with contextlib.suppress(InvalidInput):
            source = open_source(spec, state, like=manifest.data)
            if source.fingerprint() == manifest.fingerprint:
                return TargetModel(name, manifest, source, folder)
    raise Unauditable(
        f"the data of {name!r} is missing or no longer matches its manifest; give "
        "the --data that the model was trained on, or let the client train again"
    )
