"""A network without the wire: the clients' own training and runtime, and the aggregator's votes.

Models and answers are kept under the state folder by what they depend on, so that no experiment
trains or answers anything twice.
"""

import hashlib
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from coinfer import strategies as rules
from coinfer.core.answers import Answer
from coinfer.core.arrays import Integers, Pixels
from coinfer.core.results import Result
from coinfer.core.spec import ClientStatus, ModelSpec, undeclared_scale
from coinfer.core.storage import locked, remove_partials, write_file
from coinfer.datasets.groups import hold_out_whole
from coinfer.datasets.holdout import Shard
from coinfer.datasets.source import Dataset
from coinfer.errors import BadFormat
from coinfer.learning.recipes import RECIPES
from coinfer.learning.settings import Training
from coinfer.learning.unseen import open_unseen
from coinfer.models.manifest import Manifest, read_manifest
from coinfer.models.runtime import Model
from coinfer.simulation.partitions import Partition
from coinfer.simulation.slots import Slot
from coinfer.strategies import Cohort, Votes
from coinfer_lab.cells import FORMAT_VERSION, stored_name
from coinfer_lab.data import LabData, open_data
from coinfer_lab.pool import Progress, Task


@dataclass(frozen=True)
class Simulation:
    data: str
    training: Training
    partition: Partition
    state: Path

    @property
    def source(self) -> LabData:
        return open_data(self.data, self.state)

    @property
    def slots(self) -> range:
        return range(self.partition.resolved().clients)

    @property
    def key(self) -> dict[str, Any]:
        """What its models depend on."""
        training = self.training.effective()
        if training.get("unseen"):
            training["unseen"] = open_unseen(Path(str(training["unseen"]))).fingerprint()
        return {
            "data": self.source.fingerprint(),
            "training": training,
            "revision": RECIPES[self.training.recipe].revision,
            "partition": self.partition.resolved().model_dump(),
        }

    def scoring_key(self) -> dict[str, Any]:
        """What a score on the test split depends on."""
        return self.key | {"test": self.source.test_fingerprint}

    def voting_key(self) -> dict[str, Any]:
        """What such a score depends on if a rule combined the answers."""
        return self.scoring_key() | {"rules": rules.REVISION}

    def with_recipe(self, recipe: str) -> "Simulation":
        return replace(self, training=self.training.model_copy(update={"recipe": recipe}))

    def shards(self) -> list[Shard]:
        """As the clients hold out: each group, such as a patient, on one side."""
        targets, groups = self.source.targets("train"), self.source.groups("train")

        def whole(slot: int, shard: Shard) -> Shard:
            rows = np.union1d(shard.train, shard.held_out)
            _, firsts, own = np.unique(groups[rows], return_index=True, return_inverse=True)
            units, seed = firsts.argsort().argsort()[own], Slot(self.partition, slot).seed
            is_held_out = hold_out_whole(units, targets[rows], np.isin(rows, shard.held_out), seed)
            return Shard(rows[~is_held_out], rows[is_held_out])

        return list(starmap(whole, enumerate(self.partition.shards_of(self.source))))

    def folder(self, slot: int) -> Path:
        """Where one client's model is or will be."""
        models = self.state / "lab" / "models" / stored_name(self.training.recipe, self.key)
        return models / f"client-{slot:02}"

    def model(self, slot: int, progress: Progress = lambda done: None) -> Path:
        """One client's model folder, trained now unless it is there."""
        folder = self.folder(slot)
        if folder.exists():
            return folder
        with locked(folder.parent / ".locks" / folder.name):
            if not folder.exists():
                from coinfer.learning.loading import make_job
                from coinfer.learning.training import train_model

                remove_partials(folder)
                job = make_job(
                    self.source, self.training, Slot(self.partition, slot), progress, self.state
                )
                if base := RECIPES[self.training.recipe].base:
                    job = replace(job, base=self.with_recipe(base).model(slot, progress))
                train_model(job, folder, self.source.spec, self.source.fingerprint())
        return folder

    def tasks(self, name: str, cost: float = 1.0) -> list[Task]:
        """Each client's training, for `Cell.prepare`. `cost` is that of one client."""
        return [Task(f"{name}, client {n}", partial(self.model, n), cost) for n in self.slots]

    def manifests(self) -> list[Manifest]:
        return [read_manifest(self.model(slot)) for slot in self.slots]

    def test(self) -> Dataset:
        return self.source.load("test", self.training.size)

    def held_out(self) -> Dataset:
        """All clients' held-out images."""
        indices = np.concatenate([shard.held_out for shard in self.shards()])
        return self.source.load("train", self.training.size, indices)

    def votes(self, pixels: Pixels) -> Votes:
        """What the aggregator would hold after a query of `pixels: [images, size, size, 3]`."""
        folders = [self.model(slot) for slot in self.slots]
        clients = [client_of(folder.name, read_manifest(folder)) for folder in folders]
        return Cohort(clients).votes([cached_answer(path, pixels, self.state) for path in folders])


def client_of(name: str, model: Manifest) -> ClientStatus:
    """What a client with this model would declare. Its answers show their kind of score."""
    spec = ModelSpec(
        model.labels,
        model.counts,
        model.model_id,
        scale=model.scale or undeclared_scale(model.recipe),
    )
    return ClientStatus(name, "ready", 1, model.recipe, spec)


def cached_answer(folder: Path, pixels: Pixels, state: Path) -> Answer:
    """A model folder's answer for `pixels: [images, size, size, 3]`, computed at most once."""
    images = hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()
    key = {"images": images, "shape": pixels.shape, "format_version": FORMAT_VERSION}
    path = state / "lab" / "answers" / stored_name(read_manifest(folder).model_id, key)
    if not path.exists():
        answer = asdict(Model(folder).answer(pixels))
        arrays = {name: array for name, array in answer.items() if array is not None}
        write_file(path, safetensors.numpy.save(arrays))
    try:
        return Answer(**safetensors.numpy.load_file(path))
    except safetensors.SafetensorError as error:
        raise BadFormat(f"{path} is damaged; remove it and run again") from error


def targets_in(votes: Votes, data: Dataset) -> Integers:
    """[images]; the true classes as positions in `votes.labels`, or -1 for one that nobody has."""
    return votes.cohort.label_space.positions(data.labels)[data.targets]


def best_alone(votes: Votes, data: Dataset) -> float:
    """The accuracy of the best client by itself."""
    positions, targets = votes.cohort.label_space.positions, targets_in(votes, data)
    return max(
        float(np.mean(positions(model.labels)[answer.probabilities.argmax(1)] == targets))
        for model, answer in zip(votes.cohort.models, votes.answers, strict=True)
    )


def accuracy(combined: Result, votes: Votes, data: Dataset) -> float:
    return float(np.mean(combined.probabilities.argmax(1) == targets_in(votes, data)))
