"""Which networks the experiment trains, on which images, and which images the attacks judge."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from coinfer.core.arrays import Integers

Regime = Literal["centralised", "federated"]
CLIENTS = 10


@dataclass(frozen=True)
class Scale:
    images: int | None
    """Training images; None is all of them."""
    probed: int
    """Members that the attacks judge, beside as many test images."""
    epochs: int
    rounds: int


SCALES = {
    "cnn": Scale(images=None, probed=5000, epochs=15, rounds=15),
    "alexnet": Scale(images=2000, probed=1000, epochs=20, rounds=10),
    "resnet18": Scale(images=1000, probed=1000, epochs=10, rounds=8),
}
QUICK = Scale(images=600, probed=300, epochs=6, rounds=3)


@dataclass(frozen=True)
class Run:
    network: str
    exits: bool
    regime: Regime
    scale: Scale
    exit_weight: float
    seed: int
    reference: bool = False
    """A reference model: the same training, on images that the attacks do not judge."""
    epsilon: float | None = None
    """Centralised training by differentially private SGD."""

    @property
    def rounds(self) -> int:
        """A centralised round is an epoch."""
        return self.scale.epochs if self.regime == "centralised" else self.scale.rounds

    @property
    def name(self) -> str:
        role: str = "reference" if self.reference else self.regime
        role = f"epsilon-{self.epsilon:g}" if self.epsilon else role
        return f"{self.network}-{'exits' if self.exits else 'plain'}-{role}"


@dataclass(frozen=True)
class Selection:
    """Positions in the training split, but for `non_members`, which are in the test split."""

    train: Integers
    reference: Integers
    members: Integers
    non_members: Integers


def select(train_targets: Integers, test_targets: Integers, scale: Scale, seed: int) -> Selection:
    """Members and non-members come class for class, so that no attack gains from the class mix."""
    random = np.random.default_rng(seed)
    classes = np.unique(train_targets)
    parts: list[tuple[Integers, ...]] = []
    for label in classes:
        own = random.permutation(np.flatnonzero(train_targets == label))
        test = random.permutation(np.flatnonzero(test_targets == label))
        size = min(len(own), scale.images // len(classes)) if scale.images else len(own)
        probed = min(scale.probed // len(classes), len(test), size, len(own) // 2)
        parts.append((own[:size], own[probed:][-size:], own[:probed], test[:probed]))
    return Selection(*(np.sort(np.concatenate(part)) for part in zip(*parts, strict=True)))


def two_classes_each(targets: Integers) -> list[Integers]:
    """The paper's split: with ten classes, client i has all of classes i and i + 1."""
    groups = np.unique(targets, return_inverse=True)[1] % CLIENTS
    pairs = [(client, (client + 1) % CLIENTS) for client in range(CLIENTS)]
    return [rows for pair in pairs if len(rows := np.flatnonzero(np.isin(groups, pair)))]
