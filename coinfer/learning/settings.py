"""The options of training. This module needs no torch."""

from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue, field_validator

from coinfer.core.settings import Settings
from coinfer.core.spec import MAX_INPUT_SIZE
from coinfer.errors import unknown_name
from coinfer.learning.networks import NETWORKS
from coinfer.learning.recipes import RECIPES

KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**28), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
"""For the environment of a process that trains. glibc would hand each step's buffers back to the
kernel, and mapping them again takes up to a third of the step."""


class Training(Settings):
    recipe: str = Field("turns", description=f"How a client trains: {', '.join(RECIPES)}.")
    network: str | None = Field(
        None, description=f"Instead of the recipe's own network: {', '.join(NETWORKS)}."
    )
    epochs: int | None = Field(None, ge=1)
    """Exactly this many epochs. By default the recipe's own, or more on little data."""
    input_size: int | None = Field(None, ge=16, le=MAX_INPUT_SIZE)
    """Side of the square that images are scaled to. By default the recipe's own."""
    turns: bool = True
    """Recipe turns: learn quarter turns. Switch off for images with no upright, such as cells."""
    flips: bool | None = None
    """Recipe turns: mirror images. On by default except for digits; switch off for text."""
    quality: Literal["standard", "high"] = "standard"
    """Recipe turns: `high` trains for longer."""
    int8: bool = False
    """Recipe turns: serve with eight-bit convolutions, which is faster."""
    unseen: Path | None = None
    """Attack recipes: a folder of public images that the client did not train on."""
    members: int = Field(10, ge=1, le=100)
    """Ensemble recipes: how many networks vote."""
    engine: Literal["fused", "torchensemble"] = "fused"
    """Ensemble recipes: train the members as one network, or with torchensemble's own loop."""
    exit_weight: float = Field(0.5, ge=0, le=1)
    """Recipe early-exit: λ, the share of the loss that goes to the early exits."""
    exit_threshold: float = Field(0.8, ge=0, le=1)
    """Recipe early-exit: an image leaves at the first exit whose top probability reaches this."""
    backbone: str = "facebook/dinov2-small"
    """Recipe backbone: a name on the Hugging Face hub, or a local folder."""

    @field_validator("recipe")
    @classmethod
    def _known_recipe(cls, name: str) -> str:
        if name not in RECIPES:
            raise unknown_name("recipe", name, RECIPES)
        return name

    @field_validator("network")
    @classmethod
    def _known_network(cls, name: str | None) -> str | None:
        if name is not None and name not in NETWORKS:
            raise unknown_name("network", name, NETWORKS)
        return name

    @property
    def network_name(self) -> str:
        return self.network or RECIPES[self.recipe].network

    @property
    def size(self) -> int:
        return self.input_size or RECIPES[self.recipe].input_size

    def effective(self) -> dict[str, JsonValue]:
        """The options that this recipe reads, with its defaults filled in."""
        fields = {"recipe", "epochs", *RECIPES[self.recipe].options}
        options = self.model_dump(mode="json", include=fields)
        return options | {"network": self.network_name or None, "input_size": self.size}
