"""Which of a source's images a client trains on, and which it holds out."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from pydantic import Field, JsonValue

from coinfer.core.arrays import Integers
from coinfer.core.settings import Settings
from coinfer.datasets.source import Source


class HoldOut(Settings):
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds the hold-out, the partition and the training."""
    hold_out: float = Field(0.2, ge=0, lt=1)
    """Share of a client's images kept out of training, for calibration and audits."""


@dataclass(frozen=True)
class Shard:
    """One client's positions in the training split, ascending."""

    train: Integers
    held_out: Integers


class Selection(Protocol):
    """A real client takes all of its data, and a simulated one its slot's share."""

    @property
    def name(self) -> str:
        """The name of a simulated client. A real site's is blank."""

    @property
    def clients(self) -> int:
        """How many clients divide the source among them."""

    @property
    def settings(self) -> HoldOut: ...

    @property
    def seed(self) -> int:
        """The seed of training."""

    @property
    def key(self) -> list[JsonValue]:
        """What the shard depends on, beside the data. It is in the names of model folders."""

    def shard(self, source: Source) -> Shard: ...

    def others_held_out(self, source: Source) -> Integers: ...


@dataclass(frozen=True)
class OwnData:
    settings: HoldOut = HoldOut()  # noqa: RUF009
    name = ""
    clients = 1

    @property
    def seed(self) -> int:
        return self.settings.seed * 10_000

    @property
    def key(self) -> list[JsonValue]:
        # Spelt as the first slot of no partition, which existing folders are named by.
        whole: dict[str, JsonValue] = {"clients": 1, "shards": None, "alpha": None}
        own = {"seed": self.settings.seed, "hold_out": self.settings.hold_out}
        return [{**whole, "partition": None, **own}, 0]

    def shard(self, source: Source) -> Shard:
        """All of the data. `sides` then holds images out by their content."""
        return Shard(np.arange(len(source.targets("train"))), np.empty(0, np.int64))

    def others_held_out(self, source: Source) -> Integers:
        return np.empty(0, np.int64)


def hold_out(part: Integers, targets: Integers, share: float, random: np.random.Generator) -> Shard:
    """Divide `part`, positions in `targets: [images]`."""
    part = random.permutation(part)
    # The first image of each class stays in training, so that no class is lost by chance.
    _, firsts = np.unique(targets[part], return_index=True)
    held_out = np.delete(part, firsts)[::-1][: int(len(part) * share)]
    return Shard(np.setdiff1d(part, held_out), np.sort(held_out))
