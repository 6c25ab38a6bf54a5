"""What one run of the experiment covers."""

from dataclasses import dataclass
from pathlib import Path

from coinfer.learning.settings import Training
from coinfer.simulation.partitions import Partition
from coinfer_lab.simulation import Simulation

METHODS = ("turns", "fedavg", "tuned-fedavg", "pooled", "backbone", "uneven")
POOLED = "pooled"
"""The column of a method that takes all images in one place."""


@dataclass(frozen=True)
class Plan:
    state: Path
    data: str = "cifar10"
    shards: tuple[int, ...] = (2, 5, 10)
    alpha: float = 0.1
    """0 leaves the Dirichlet partition out."""
    seeds: int = 3
    methods: tuple[str, ...] = METHODS
    clients: int = 12
    epochs: int | None = None
    rounds: int = 50
    """Of the paper's FedAvg."""

    @property
    def cells(self) -> Path:
        return self.state / "lab" / "cells"

    def partitions(self, seed: int) -> dict[str, Partition]:
        """By the name of their column."""
        kinds = {f"K={k}": Partition(clients=self.clients, shards=k) for k in self.shards}
        if self.alpha:
            kinds[f"Dirichlet {self.alpha:g}"] = Partition(clients=self.clients, alpha=self.alpha)
        return {name: kind.model_copy(update={"seed": seed}) for name, kind in kinds.items()}

    def network(self, partition: Partition, turns: bool = True) -> Simulation:
        training = Training(epochs=self.epochs, turns=turns)
        return Simulation(self.data, training, partition, self.state)
