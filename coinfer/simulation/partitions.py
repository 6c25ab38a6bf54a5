"""How a simulated network divides one data set among its clients."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from coinfer.core.arrays import Integers
from coinfer.core.settings import Settings
from coinfer.errors import InvalidInput

DEFAULT_SHARDS = 5
_LEAST_DIRICHLET_IMAGES = 10


@dataclass(frozen=True)
class Shard:
    """One client's positions in the training split, ascending."""

    train: Integers
    held_out: Integers


class Partition(Settings):
    """With none of `shards`, `alpha` and `partition` set, a client takes all of the data."""

    clients: int = Field(12, ge=1, le=1000)
    """How many clients share the data."""
    shards: int | None = Field(None, ge=1)
    """K: runs of label-sorted images for each client. A small K means few classes a client."""
    alpha: float | None = Field(None, gt=0)
    """Dirichlet concentration. A small value means few classes a client."""
    partition: Literal["shards", "dirichlet", "iid"] | None = None
    """How the data is divided. --shards implies `shards`, and --alpha `dirichlet`."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds the partition and the training."""
    hold_out: float = Field(0.2, ge=0, lt=1)
    """Share of a client's images kept out of training, for calibration and audits."""

    def resolved(self) -> "Partition":
        """The same division, spelled one way: no implied value and no unused one."""
        kind = self.partition or ("dirichlet" if self.alpha else "shards" if self.shards else None)
        return Partition(
            clients=self.clients if kind else 1,
            shards=(self.shards or DEFAULT_SHARDS) if kind == "shards" else None,
            alpha=(self.alpha or 0.1) if kind == "dirichlet" else None,
            partition=kind,
            seed=self.seed,
            hold_out=self.hold_out,
        )

    def divide(self, targets: Integers, draw: int = 0) -> list[Shard]:
        """Every client's shard of `targets: [images]`. Each `draw` is another partition."""
        plan = self.resolved()
        if len(targets) < plan.clients * (plan.shards or 1):
            raise InvalidInput(
                f"{len(targets)} training images are too few for {plan.clients} clients; "
                "add images, or lower --clients or --shards"
            )
        random = np.random.default_rng([self.seed, draw])
        if plan.shards:
            parts = _k_shards(targets, plan.clients, plan.shards, random)
        elif plan.alpha:
            parts = _dirichlet(targets, plan.clients, plan.alpha, random)
        else:
            parts = list(np.array_split(random.permutation(len(targets)), plan.clients))
        return [_hold_out(part, targets, self.hold_out, random) for part in parts]

    def shard(self, targets: Integers, slot: int) -> Shard:
        """One slot's shard. Slots past the partition's size draw from a further partition."""
        draw, position = divmod(slot, self.resolved().clients)
        return self.divide(targets, draw)[position]


def _k_shards(
    targets: Integers, clients: int, shards: int, random: np.random.Generator
) -> list[Integers]:
    length = len(targets) // clients // shards
    unassigned = np.argsort(targets, kind="stable")
    parts: list[Integers] = []
    for _ in range(clients):
        runs = []
        for _ in range(shards):
            run = (random.integers(len(unassigned)) + np.arange(length)) % len(unassigned)
            runs.append(unassigned[run])
            unassigned = np.delete(unassigned, run)
        parts.append(np.concatenate(runs))
    return parts


def _dirichlet(
    targets: Integers, clients: int, alpha: float, random: np.random.Generator
) -> list[Integers]:
    # A small alpha can leave a client with nothing to train on, so such draws are repeated.
    least = max(1, min(_LEAST_DIRICHLET_IMAGES, len(targets) // clients // 4))
    owners = np.empty(len(targets), np.int64)
    for _ in range(200):
        for label in np.unique(targets):
            rows = np.flatnonzero(targets == label)
            shares = random.dirichlet(np.full(clients, alpha))
            owners[rows] = random.choice(clients, len(rows), p=shares)
        if np.bincount(owners, minlength=clients).min() >= least:
            return [np.flatnonzero(owners == client) for client in range(clients)]
    raise InvalidInput(f"--alpha {alpha:g} leaves a client empty; raise it, or lower --clients")


def _hold_out(
    part: Integers, targets: Integers, share: float, random: np.random.Generator
) -> Shard:
    part = random.permutation(part)
    # The first image of each class stays in training, so that no class is lost by chance.
    _, firsts = np.unique(targets[part], return_index=True)
    held_out = np.delete(part, firsts)[::-1][: int(len(part) * share)]
    return Shard(np.setdiff1d(part, held_out), np.sort(held_out))
