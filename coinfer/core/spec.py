"""What a model declares about itself, and what a client declares about its state."""

from dataclasses import dataclass
from typing import Literal

MAX_INPUT_SIZE = 512
MAX_CLASSES = 10_000

Score = Literal["probabilities", "evidence"]
State = Literal["training", "ready", "leaving", "suspended"]


@dataclass(frozen=True)
class Scale:
    """How a model's scores compare with those of other models."""

    name: str = ""
    """Models that name the same scale give scores that compare as they come. Empty for a model
    whose scores depend on what else its client holds."""
    weight: float = 1.0
    """What one of its training images counts as, so that weak models spoil no good one."""


_RELEASED_WEIGHTS = {
    **dict.fromkeys(
        ("plain", "attack-class", "attack-sample", "ensemble", "adversarial", "early-exit"), 0.02
    ),
    "backbone": 100.0,
}


def undeclared_scale(recipe: str) -> Scale:
    """The scale of a client, a model folder or a fitted rule from before models declared one."""
    return Scale("backbone" if recipe == "backbone" else "", _RELEASED_WEIGHTS.get(recipe, 1.0))


@dataclass(frozen=True)
class ModelSpec:
    labels: tuple[str, ...]
    counts: tuple[int, ...]
    """Training images of each label."""
    model_id: str = ""
    input_size: int = 32
    """It takes pixels: a square of this side."""
    score: Score = "probabilities"
    """The richest kind of score in its answers."""
    scale: Scale = Scale()
    network: str = ""
    held_out_accuracy: float | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class ClientStatus:
    name: str
    state: State = "training"
    progress: float = 0.0
    """The share of its training that is done. A ready client below 1 trains its next model."""
    recipe: str = ""
    """For people to read. No rule depends on it."""
    model: ModelSpec | None = None
    """None until its first model is ready."""
    reason: str = ""
    """Why it is suspended."""
