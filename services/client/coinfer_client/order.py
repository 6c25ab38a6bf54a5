"""Everything that decides a client's model, and the folder that this model lives in."""

import hashlib
import json
from pathlib import Path

from pydantic import BaseModel

from coinfer.data.catalog import open_source
from coinfer.learning.recipes import RECIPES
from coinfer.learning.settings import Training
from coinfer.learning.unseen import open_unseen
from coinfer.simulation.partitions import Partition
from coinfer.simulation.slots import slot_name


class Order(BaseModel):
    """What the trainer is asked to make."""

    data: str
    state: Path
    training: Training
    partition: Partition
    slot: int
    fingerprint: str
    folder: Path


def make_order(
    data: str, state: Path, training: Training, partition: Partition, slot: int
) -> Order:
    """The folder's name is a digest of the data and the settings, so models are never mixed up."""
    source = open_source(data, state)
    fingerprint = source.fingerprint()
    partition = partition.resolved()
    options = training.effective()
    if training.unseen and "unseen" in options:
        options["unseen"] = open_unseen(training.unseen).fingerprint()
    inputs = [fingerprint, options, RECIPES[training.recipe].revision, partition.model_dump(), slot]
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:12]
    owner = slot_name(slot) if partition.partition else training.recipe
    return Order(
        data=source.spec,
        state=state,
        training=training,
        partition=partition,
        slot=slot,
        fingerprint=fingerprint,
        folder=state / "models" / f"{owner}-{digest}",
    )
