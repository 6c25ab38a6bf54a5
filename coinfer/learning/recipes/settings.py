"""Each recipe's own options. They stand apart from the recipes, as reading them needs no torch."""

import math
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from coinfer.core.arrays import Integers
from coinfer.core.settings import Settings
from coinfer.core.spec import MAX_RESOLUTION
from coinfer.errors import unknown_name
from coinfer.learning.networks import NETWORKS


class RecipeSettings(Settings):
    """A recipe is handed `Training`, which has every option, under its own class of these."""

    recipe: str

    @property
    def size(self) -> int:
        """The side of the square that images are scaled to."""
        raise NotImplementedError


class SizedSettings(RecipeSettings):
    input_size: int | None = Field(None, ge=16, le=MAX_RESOLUTION)
    """Side of the square that images are scaled to. By default the recipe's own. For
    `up --recipe patches`, the pixels that an image's short side is scaled to."""


class PrivacySettings(RecipeSettings):
    epsilon: float | None = Field(None, ge=0.01, allow_inf_nan=True)
    """Differential privacy: the ε that one fit spends. Lower is more private; `inf` is no noise."""
    delta: float = Field(1e-5, ge=1e-12, le=0.01)
    """The δ that goes with --epsilon. Keep it well under one over the number of images."""
    group_cap: int | None = Field(None, ge=1)
    """Under --epsilon, use at most this many images of a group, such as a patient, with that many
    times the noise. By default all are used, and share the weight of one."""

    @property
    def private(self) -> bool:
        return self.epsilon is not None and math.isfinite(self.epsilon)

    def weighed(self, groups: Integers | None) -> Integers | None:
        """The groups whose images share the weight of one. Under a cap each counts in full."""
        return None if self.group_cap else groups

    def too_small(self, count: int, needed: float, groups: Integers | None) -> tuple[str, ...]:
        """A warning for a site that has too few images, or groups. `count` must be noisy."""
        if count >= needed:
            return ()
        what = "images" if self.weighed(groups) is None else "groups"
        return (
            f"about {count} {what} are too few for ε = {self.epsilon:g}: below some "
            f"{float(f'{needed:.2g}'):,.0f}, the noise drowns them; add {what}, or raise --epsilon",
        )


class NetworkSettings(SizedSettings):
    network: str | None = Field(
        None, description=f"Instead of the recipe's own network: {', '.join(NETWORKS)}."
    )
    epochs: int | None = Field(None, ge=1)
    """Exactly this many epochs. By default the recipe's own, or more on little data."""

    @field_validator("network")
    @classmethod
    def _known_network(cls, name: str | None) -> str | None:
        if name is not None and name not in NETWORKS:
            raise unknown_name("network", name, NETWORKS)
        return name

    @property
    def network_name(self) -> str:
        raise NotImplementedError


class TurnsSettings(NetworkSettings):
    turns: bool = True
    """Recipe turns: learn quarter turns. On images with no upright, such as cells, try both."""
    flips: bool | None = None
    """Recipe turns: mirror images. On by default except for digits; switch off for text."""
    quality: Literal["standard", "high"] = "standard"
    """Recipe turns: `high` trains for longer."""
    int8: bool = False
    """Recipe turns: serve with eight-bit convolutions, which is faster."""


class PlainSettings(PrivacySettings, NetworkSettings):
    pass


class AttackSettings(NetworkSettings):
    unseen: Path | None = None
    """Attack recipes: a folder of public images that the client did not train on."""


class EnsembleSettings(NetworkSettings):
    members: int = Field(10, ge=1, le=100)
    """Ensemble recipes: how many networks vote."""
    engine: Literal["fused", "torchensemble"] = "fused"
    """Ensemble recipes: train the networks as one, or with torchensemble's own loop."""


class EarlyExitSettings(PlainSettings):
    exit_weight: float = Field(0.5, ge=0, le=1)
    """Recipe early-exit: λ, the share of the loss that goes to the early exits."""
    exit_threshold: float = Field(0.8, ge=0, le=1)
    """Recipe early-exit: an image leaves at the first exit whose top probability reaches this."""


class EncoderSettings(RecipeSettings):
    encoder: str | None = None
    """A client keeps to the encoder of this digest or folder, and refuses any other. `up` offers
    this encoder: a folder, a name on the Hugging Face hub or an ONNX file."""


class RidgeSettings(PrivacySettings, EncoderSettings):
    pass


class PatchesSettings(EncoderSettings):
    pass


class BackboneSettings(SizedSettings, EncoderSettings):
    backbone: str | None = None
    """Recipe backbone: a name on the Hugging Face hub, a local folder or an ONNX file. By default
    the network's encoder, or facebook/dinov2-small in a network that has none."""
