"""From a data source to a published model folder. Clients and the lab both train through here."""

import pkgutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from coinfer.core.storage import publish_folder
from coinfer.data.source import Dataset, Source
from coinfer.errors import InvalidInput
from coinfer.learning.export import export
from coinfer.learning.job import Job, Trained
from coinfer.learning.recipes import RECIPES
from coinfer.learning.settings import Training
from coinfer.learning.unseen import open_unseen
from coinfer.models.manifest import Manifest, seal
from coinfer.models.runtime import Model
from coinfer.simulation.partitions import Partition

_LOADING_SHARE = 0.05


def make_job(
    source: Source,
    settings: Training,
    partition: Partition,
    slot: int = 0,
    progress: Callable[[float], None] = lambda done: None,
) -> Job:
    """Load one slot's images, or all of them if the partition divides nothing."""
    shard = partition.shard(source.targets("train"), slot)
    own = np.concatenate([shard.train, shard.held_out])
    images = source.load("train", settings.size, own, lambda done: progress(done * _LOADING_SHARE))
    is_held_out = np.isin(images.indices, shard.held_out)
    if is_held_out.all():
        raise InvalidInput(f"{source.spec} has no readable training image; check its files")
    if settings.flips is None:
        settings = settings.model_copy(update={"flips": source.mirror_safe})
    strangers: Callable[[], Dataset] | None = None
    if settings.unseen:
        strangers = partial(open_unseen(settings.unseen).load, "train", settings.size)
    elif partition.resolved().clients > 1:
        strangers = partial(_others_held_out, source, partition, slot, settings.size)
    return Job(
        settings,
        train=images.take(np.flatnonzero(~is_held_out)),
        held_out=images.take(np.flatnonzero(is_held_out)),
        seed=partition.seed * 10_000 + slot,
        progress=lambda done: progress(_LOADING_SHARE + done * (1 - _LOADING_SHARE)),
        strangers=strangers,
    )


def _others_held_out(source: Source, partition: Partition, slot: int, size: int) -> Dataset:
    draw, position = divmod(slot, partition.clients)
    shards = partition.divide(source.targets("train"), draw)
    del shards[position]
    return source.load("train", size, np.concatenate([shard.held_out for shard in shards]))


def run_recipe(job: Job) -> Trained:
    torch.manual_seed(job.seed)
    trained: Trained = pkgutil.resolve_name(RECIPES[job.settings.recipe].function)(job)
    return trained


def train_model(job: Job, folder: Path, data: str = "", fingerprint: str = "") -> Manifest:
    """Run the job's recipe and publish the result as `folder`, which must not exist."""
    started = time.process_time()
    trained = run_recipe(job)
    seconds = time.process_time() - started
    with publish_folder(folder) as staged:
        manifest = Manifest(
            labels=job.train.labels,
            counts=job.train.counts.tolist(),
            input_size=job.settings.size,
            recipe=job.settings.recipe,
            network=job.settings.network_name or job.settings.backbone,
            graphs=export(trained.stages, job.settings.size, staged),
            exit_threshold=trained.exit_threshold,
            data=data,
            fingerprint=fingerprint,
            trained_on=job.train.indices.tolist(),
            held_out=job.held_out.indices.tolist(),
            settings=job.settings.effective(),
            training_seconds=round(seconds, 2),
            warnings=trained.warnings,
        )
        if manifest.settings.get("int8"):
            from coinfer.learning.int8 import quantise

            quantise(staged / manifest.graphs[0], job.train.pixels)
        seal(staged, manifest)
        return seal(staged, _scored(manifest, Model(staged), job))


def _scored(manifest: Manifest, model: Model, job: Job) -> Manifest:
    """Add the exported model's held-out accuracy, and a warning if it learnt nothing."""
    if not len(job.held_out):
        return manifest
    guesses = model.answer(job.held_out.pixels).probabilities.argmax(1)
    accuracy = float(np.mean(guesses == job.held_out.targets))
    commonest = float(np.mean(job.held_out.targets == job.train.counts.argmax()))
    warnings = manifest.warnings
    if accuracy <= commonest < 1:
        warnings += (
            f"held-out accuracy of {accuracy:.0%} is no better than guessing the commonest class "
            f"({commonest:.0%}); add images, raise --epochs or try another --recipe",
        )
    return manifest.model_copy(update={"held_out_accuracy": accuracy, "warnings": warnings})
