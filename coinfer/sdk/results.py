"""What the SDK returns."""

from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True)
class _Result:
    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Fields that a newer gateway adds are left out."""
        return cls(**{field.name: content[field.name] for field in fields(cls)})


@dataclass(frozen=True)
class Vote(_Result):
    """One client's own answer."""

    name: str
    label: str
    confidence: float
    weight: float
    """The client's share in the result."""


@dataclass(frozen=True)
class Prediction(_Result):
    """The network's answer for one image."""

    label: str
    probability: float
    probabilities: dict[str, float]
    """The most likely first."""
    familiarity: float
    """From 0 to 1. A low score means that no client knows anything like this image."""
    rule: str
    asked: int
    answered: int
    """How many of the clients that were asked gave a valid answer in time."""
    votes: list[Vote]
    """Empty without `explain`."""


@dataclass(frozen=True)
class Client(_Result):
    """A member of the network."""

    name: str
    state: str
    """training, ready, leaving or suspended."""
    progress: float
    recipe: str
    labels: list[str]
    counts: list[int]
    """Training images of each label."""
    network: str
    input_size: int
    model_id: str
    held_out_accuracy: float | None
    warnings: list[str]


@dataclass(frozen=True)
class Rule(_Result):
    """A way to combine answers."""

    name: str
    available: bool
    reason: str
    """Why it cannot be used now."""
    default: bool
