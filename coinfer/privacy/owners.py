"""One consenting client's images: those that it trained on, and those that it held out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.core.labels import label_key
from coinfer.data.source import Dataset, Source, Split
from coinfer.models.manifest import Manifest
from coinfer.privacy.sampling import matched

_FOREIGN_IMAGES = 500


def columns(labels: Sequence[str], among: Sequence[str]) -> Integers:
    """[labels]; the position of each among others, or -1."""
    positions = {label_key(label): position for position, label in enumerate(among)}
    return np.array([positions.get(label_key(label), -1) for label in labels])


@dataclass(frozen=True)
class Owner:
    name: str
    manifest: Manifest
    source: Source

    @property
    def indices(self) -> Integers:
        """Positions of all its images in the training split."""
        return np.array(self.manifest.trained_on + self.manifest.held_out)

    def is_member(self, indices: Integers) -> Mask:
        return np.isin(indices, self.manifest.trained_on)

    def choose(self, indices: Integers, most: int) -> Integers:
        """Members and non-members among `indices`, class for class. The same each time."""
        targets = self.source.targets("train")[indices]
        return indices[matched(targets, self.is_member(indices), most, np.random.default_rng(0))]

    def load(self, indices: Integers, size: int | None = None, split: Split = "train") -> Dataset:
        """In ascending order, and labelled as the model's answers are."""
        labels = self.manifest.labels
        data = self.source.load(split, size or self.manifest.input_size, indices)
        return Dataset(
            data.pixels, columns(data.labels, labels)[data.targets], labels, data.indices
        )

    def foreign(self) -> Dataset:
        """Images of the classes that it has a label for, but no training image of."""
        split: Split = "test" if len(self.source.targets("test")) else "train"
        targets = columns(self.source.labels, self.manifest.labels)[self.source.targets(split)]
        lacking = np.flatnonzero(np.array(self.manifest.counts) == 0)
        rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(targets, lacking)))
        return self.load(rows[:_FOREIGN_IMAGES], split=split)
