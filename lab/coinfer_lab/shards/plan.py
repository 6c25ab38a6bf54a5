"""What one run of the experiment covers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from coinfer.errors import InvalidInput, unknown_name
from coinfer.learning.recipes import RECIPES
from coinfer.simulation.partitions import Partition

FEDAVG = "fedavg"


@dataclass(frozen=True)
class Plan:
    """The defaults are the paper's."""

    state: Path
    data: str = "cifar10"
    shards: tuple[int, ...] = (2, 5, 10)
    seeds: int = 3
    methods: tuple[str, ...] = ("plain", "attack-class", "attack-sample", "ensemble", FEDAVG)
    clients: int = 12
    epochs: int | None = None
    members: int = 10
    rounds: int = 50

    def partition(self, shards: int, seed: int) -> Partition:
        return Partition(clients=self.clients, shards=shards, seed=seed)


def quick_plan(state: Path) -> Plan:
    return Plan(state, "digits", (2, 5), seeds=1, clients=4, epochs=30, members=2, rounds=8)


def _items(text: str) -> list[str]:
    return list(dict.fromkeys(re.split(r"[\s,]+", text.strip(" ,").lower())))


def parse_shards(text: str) -> tuple[int, ...]:
    if not all(re.fullmatch(r"[1-9]\d{0,8}", item) for item in _items(text)):
        raise InvalidInput(f"--shards {text[:60]!r} is no list of K; give one such as 2,5,10")
    return tuple(sorted({int(item) for item in _items(text)}))


def parse_methods(text: str, known: Sequence[str] = (*RECIPES, FEDAVG)) -> tuple[str, ...]:
    for name in _items(text):
        if name not in known:
            raise unknown_name("method", name, known)
    return tuple(_items(text))
