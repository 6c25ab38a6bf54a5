"""A simulated client's place in a partition, and the locks by which clients find a free one."""

import fcntl
import itertools
from collections.abc import Iterator, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field, JsonValue

from coinfer.core.arrays import Integers
from coinfer.core.settings import Settings
from coinfer.core.storage import locked, try_lock
from coinfer.core.task_names import DEFAULT_TASK
from coinfer.datasets.holdout import Shard
from coinfer.datasets.source import Source
from coinfer.simulation.partitions import Partition


class SlotChoice(Settings):
    slot: int | None = Field(None, ge=0)
    """Which shard of the partition to take. By default the lowest free one."""


def slot_name(slot: int) -> str:
    return f"client-{slot:02d}"


@dataclass(frozen=True)
class Slot:
    """A `Selection`. Slots past the partition's size draw from a further partition."""

    settings: Partition
    number: int = 0

    @property
    def name(self) -> str:
        return slot_name(self.number)

    @property
    def clients(self) -> int:
        return self.settings.resolved().clients

    @property
    def seed(self) -> int:
        return self.settings.seed * 10_000 + self.number

    @property
    def key(self) -> list[JsonValue]:
        return [self.settings.resolved().model_dump(), self.number]

    def shard(self, source: Source) -> Shard:
        return self._shards(source)[self.number % self.clients]

    def others_held_out(self, source: Source) -> Integers:
        shards = self._shards(source)
        del shards[self.number % self.clients]
        return np.concatenate([np.empty(0, np.int64), *(shard.held_out for shard in shards)])

    def _shards(self, source: Source) -> list[Shard]:
        return self.settings.shards_of(source, self.number // self.clients)


@contextmanager
def claim_slot(state: Path, ports: Set[int], wanted: int | None, task: str = "") -> Iterator[int]:
    """Hold the wanted slot, or the lowest that is free in the task. A killed holder frees it.

    A network is known by its aggregators' `ports`, since one host has many spellings. So a client
    that still dials an earlier run's aggregator takes no slot from the present one.
    """
    # Those who ask for a slot by its number share it: the aggregator refuses a name that is taken.
    kind = fcntl.LOCK_EX if wanted is None else fcntl.LOCK_SH
    folder = state / "locks" / (f"task-{task}" if task not in ("", DEFAULT_TASK) else "")
    with ExitStack() as held:
        with locked(state / "locks" / "slots"):
            for slot in itertools.count(wanted or 0):
                locks = (try_lock(folder / f"slot-{port}-{slot}", kind) for port in ports)
                files = [held.enter_context(file) for file in locks if file]
                if len(files) == len(ports):
                    break
                held.close()
            for file in files:
                fcntl.flock(file, fcntl.LOCK_SH)
        yield slot
