"""What a recipe is given, and what it gives back."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.core.spec import Unit
from coinfer.datasets.source import Dataset, Source
from coinfer.learning.devices import Device, choose_device
from coinfer.learning.recipes.settings import NetworkSettings, RecipeSettings
from coinfer.models.encoder_folder import EncoderFolder
from coinfer.models.manifest import FORMAT_VERSION
from coinfer.strategies.head import HEAD, Head

if TYPE_CHECKING:
    import torch

_Settings_co = TypeVar("_Settings_co", bound=RecipeSettings, covariant=True)


@dataclass(frozen=True)
class Job(Generic[_Settings_co]):
    settings: _Settings_co
    """The options, with `flips` decided."""
    train: Dataset
    held_out: Dataset
    """Images, perhaps none, that an audit takes as non-members. No weight may train on them."""
    seed: int = 0
    progress: Callable[[float], None] = lambda done: None
    """Takes the share of the work that is done; cheap enough to call at every step."""
    unseen: Callable[[], Dataset] | None = None
    """Loads images that are not this client's: `--unseen`, or the others' held-out images."""
    base: Path | None = None
    """A finished model folder on the same images, for a recipe that builds on another."""
    wanted_device: Device = "auto"
    encoder: EncoderFolder | None = None
    """The encoder that the recipe builds on, if any. The images then come as its features."""
    source: Source | None = None
    """For a recipe that reads its images' files one by one. `train` then has only thumbnails."""
    groups: Integers | None = None
    """[training images], from 0; equal for those of one group. None if the data names no group."""
    left_out: Dataset | None = None
    """Sound images that count for nothing: copies, and those past a group's cap."""
    unencoded: Dataset | None = None
    """Sound images that the encoder fails on. Their classes are held, or it could probe them."""
    warnings: tuple[str, ...] = ()
    """Warnings about the images. They leave the site, so they name no file; ε allows none."""

    @property
    def parts(self) -> list[Dataset]:
        """All of the site's sound images."""
        parts = self.train, self.held_out, self.left_out, self.unencoded
        return [part for part in parts if part is not None]

    @property
    def held(self) -> Mask:
        """[labels]; the classes that the site holds, wherever their images fell."""
        held: Mask = np.any([part.counts for part in self.parts], 0)
        return held

    @property
    def unit(self) -> Unit:
        """What ε holds for: a whole group, wherever the data names groups."""
        return "image" if self.groups is None else "group"

    @property
    def device(self) -> "torch.device":
        return choose_device(self.wanted_device)

    def on_encoder(self, head: Head, **declares: object) -> "Trained":
        """A model of this head. Its folder holds the encoder too, so it can answer pixels."""
        encoder = self.encoder
        assert encoder

        def write(folder: Path) -> tuple[str, ...]:
            encoder.copy_to(folder)
            head.save(folder)
            return (HEAD,)

        own = {"format_version": FORMAT_VERSION, "head": head.kind, "encoder": encoder.digest}
        sees = {"network": encoder.manifest.name, "input_size": encoder.manifest.input_size}
        return Trained(write=write, declares=own | sees | declares)

    def epochs(self: "Job[NetworkSettings]", usual: int, batch: int, least_steps: int) -> int:
        """`--epochs` if given. Otherwise the usual number, or more to reach `least_steps`."""
        steps_per_epoch = math.ceil(len(self.train) / batch)
        return self.settings.epochs or max(usual, math.ceil(least_steps / steps_per_epoch))


@dataclass(frozen=True)
class Trained:
    stages: Sequence["torch.nn.Module"] = ()
    """Usually one. The first takes `to_images` output, each later one the `features` before it.

    Each returns a dict of the outputs that `coinfer.models.runtime` describes.
    """
    warnings: tuple[str, ...] = ()
    write: Callable[[Path], tuple[str, ...]] | None = None
    """Fills the model's folder and returns its graphs' names. By default `stages` are exported."""
    declares: Mapping[str, object] = field(default_factory=dict)
    """Fields of the manifest that only the trained model knows."""
