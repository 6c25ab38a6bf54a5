"""The `backbone` recipe on a few hundred images a client, with features computed once for all."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from coinfer.aggregation import RULES, Cohort
from coinfer.core.answers import Answer
from coinfer.core.arrays import Integers
from coinfer.core.storage import locked, write_file
from coinfer.data.source import Split
from coinfer.learning.devices import choose_device
from coinfer.learning.networks.pretrained import load_pretrained
from coinfer.learning.recipes.backbone import Head
from coinfer.models.manifest import Manifest
from coinfer_lab.cells import FORMAT_VERSION, Result, stored_name
from coinfer_lab.pool import Progress
from coinfer_lab.simulation import Simulation, accuracy, client_of
from coinfer_lab.traffic import query_bytes

IMAGES: dict[Split, int] = {"train": 4800, "test": 2000}


@dataclass(frozen=True)
class _Features:
    values: Tensor
    """[images, features]"""
    indices: Integers
    seconds: float


def _features(network: Simulation, split: Split, progress: Progress) -> _Features:
    source, settings = network.source, network.training
    key = {"data": [source.fingerprint(), source.test_fingerprint], "split": split}
    stored = key | settings.effective() | {"images": IMAGES, "format_version": FORMAT_VERSION}
    path: Path = network.state / "lab" / "features" / stored_name(settings.backbone, stored)
    with locked(path.parent / ".locks" / path.name):
        if not path.exists():
            chosen = np.random.default_rng(0).permutation(len(source.targets(split)))
            data = source.load(split, settings.size, chosen[: IMAGES[split]])
            backbone = load_pretrained(settings.backbone, settings.size).to(choose_device())
            started = time.process_time()
            fresh = {
                "values": backbone.features(data.pixels, progress),
                "indices": torch.as_tensor(data.indices),
                "seconds": torch.tensor(time.process_time() - started),
            }
            write_file(path, safetensors.torch.save(fresh))
    saved = safetensors.torch.load_file(path)
    return _Features(saved["values"], saved["indices"].numpy(), float(saved["seconds"]))


def run(network: Simulation, progress: Progress) -> Result:
    """Nothing is held out. A partition that divides nothing gives the pooled head."""
    train = _features(network, "train", lambda done: progress(0.7 * done))
    test = _features(network, "test", lambda done: progress(0.7 + 0.3 * done))
    labels, size = network.source.labels, network.training.size
    targets = network.source.targets("train")[train.indices]
    started = time.process_time()
    models, answers = [], []
    for shard in network.partition.model_copy(update={"hold_out": 0}).divide(targets):
        head = Head(train.values[shard.train], targets[shard.train], len(labels))
        answers.append(Answer(**{name: part.numpy() for name, part in head(test.values).items()}))
        counts = np.bincount(targets[shard.train], minlength=len(labels)).tolist()
        models.append(Manifest(labels=labels, counts=counts, input_size=size, recipe="backbone"))
    seconds = train.seconds + time.process_time() - started
    votes = Cohort([client_of("", model) for model in models]).votes(answers)
    data = network.source.load("test", size, test.indices)
    pooled = {"training_bytes": len(targets) * size * size * 3}
    return {
        "accuracy": {"": accuracy(RULES["auto"](votes), votes, data)},
        "training_images": len(targets),
        "test_images": len(data),
        "training_seconds": round(seconds, 1),
        **({"query_bytes": query_bytes(models, evidence=True)} if len(models) > 1 else pooled),
    }
