"""What a recipe is given, and what it gives back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from coinfer.core.arrays import Pixels
from coinfer.data.source import Dataset
from coinfer.learning.settings import Training


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_images(pixels: Pixels | Tensor) -> Tensor:
    """uint8 [images, size, size, 3] to float [images, 3, size, size] in [0, 1], channels last."""
    return torch.as_tensor(pixels).permute(0, 3, 1, 2).float() / 255


@dataclass(frozen=True)
class Job:
    settings: Training
    """With `flips` decided."""
    train: Dataset
    held_out: Dataset
    """May be empty. An audit takes these as non-members, so no weight may be trained on them."""
    seed: int = 0
    progress: Callable[[float], None] = lambda done: None
    """Takes the share of the work that is done; cheap enough to call at every step."""
    strangers: Callable[[], Dataset] | None = None
    """Loads images that are not this client's: `--unseen`, or the others' held-out images."""
    base: Path | None = None
    """A finished model folder on the same images, for a recipe that builds on another."""
    device: torch.device = field(default_factory=best_device)

    def epochs(self, usual: int, batch: int, least_steps: int) -> int:
        """`--epochs` if given. Otherwise the usual number, or more to reach `least_steps`."""
        steps_per_epoch = math.ceil(len(self.train) / batch)
        return self.settings.epochs or max(usual, math.ceil(least_steps / steps_per_epoch))


@dataclass(frozen=True)
class Trained:
    stages: Sequence[nn.Module]
    """Usually one. The first takes `to_images` output, each later one the `features` before it.

    Each returns a dict of the outputs that `coinfer.models.runtime` describes.
    """
    exit_threshold: float = 1.0
    warnings: tuple[str, ...] = ()
