"""From a data source to a published model folder. Clients and the lab both train through here."""

import pkgutil
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from coinfer.core.packages import missing_package
from coinfer.core.storage import publish_folder
from coinfer.data.groups import group_ids, hold_out_whole
from coinfer.data.holdout import Selection
from coinfer.data.source import Dataset, Source
from coinfer.errors import InvalidInput
from coinfer.learning import recipes
from coinfer.learning.job import Job, Trained
from coinfer.learning.settings import Training, readers
from coinfer.learning.unseen import open_unseen
from coinfer.models.manifest import Manifest, seal
from coinfer.models.runtime import Model

_LOADING_SHARE = 0.05


def check_inputs(settings: Training, selection: Selection) -> None:
    """Refuse at once what could only fail later, in training."""
    if recipes.RECIPES[settings.recipe].torch and not find_spec("torch"):
        raise missing_package(ModuleNotFoundError(name="torch"))
    if settings.private and not settings.reads("epsilon"):
        raise InvalidInput(
            f"--recipe {settings.recipe} adds no noise, so it cannot keep --epsilon; "
            f"drop that, or choose one of: {readers('epsilon')}"
        )
    if not settings.reads("unseen"):
        return
    if settings.unseen:
        open_unseen(settings.unseen)
    elif selection.clients == 1 or not selection.settings.hold_out:
        raise InvalidInput(
            f"the recipe {settings.recipe} needs images that are not this client's; "
            "give a folder of public images as --unseen DIR, or use --recipe turns"
        )


def make_job(
    source: Source,
    settings: Training,
    selection: Selection,
    progress: Callable[[float], None] = lambda done: None,
) -> Job[Training]:
    """Load the selected images."""
    check_inputs(settings, selection)
    shard = selection.shard(source)
    own = np.concatenate([shard.train, shard.held_out])
    images = source.load("train", settings.size, own, lambda done: progress(done * _LOADING_SHARE))
    groups = group_ids(images.pixels, source.groups("train")[images.indices])
    is_held_out = np.isin(images.indices, shard.held_out)
    is_held_out = hold_out_whole(groups, images.targets, is_held_out, selection.seed)
    if is_held_out.all():
        raise InvalidInput(f"{source.spec} has no readable training image; check its files")
    if settings.flips is None:
        settings = settings.model_copy(update={"flips": source.mirror_safe})

    def unseen() -> Dataset:
        if settings.unseen:
            return open_unseen(settings.unseen).load("train", settings.size)
        return source.load("train", settings.size, selection.others_held_out(source))

    return Job(
        settings,
        train=images.take(np.flatnonzero(~is_held_out)),
        held_out=images.take(np.flatnonzero(is_held_out)),
        seed=selection.seed,
        progress=lambda done: progress(_LOADING_SHARE + done * (1 - _LOADING_SHARE)),
        unseen=unseen,
    )


def run_recipe(job: Job[Training]) -> Trained:
    recipe = recipes.RECIPES[job.settings.recipe]
    if recipe.torch:
        import torch

        torch.manual_seed(job.seed)
    trained: Trained = pkgutil.resolve_name(f"{recipes.__name__}.{recipe.function}")(job)
    return trained


def train_model(
    job: Job[Training], folder: Path, data: str = "", fingerprint: str = ""
) -> Manifest:
    """Run the job's recipe and publish the result as `folder`, which must not exist."""
    settings, started = job.settings, time.process_time()
    trained = run_recipe(job)
    seconds = time.process_time() - started
    with publish_folder(folder) as staged:
        manifest = Manifest.model_validate(
            {
                "labels": job.train.labels,
                "counts": job.train.counts.tolist(),
                "input_size": settings.size,
                "recipe": settings.recipe,
                "network": settings.network_name,
                "scale": recipes.RECIPES[settings.recipe].scale,
                "graphs": _write(trained, settings.size, staged),
                "data": data,
                "fingerprint": fingerprint,
                "trained_on": job.train.indices.tolist(),
                "held_out": job.held_out.indices.tolist(),
                "settings": settings.effective(),
                "training_seconds": round(seconds, 2),
                "warnings": trained.warnings,
                **trained.declares,
            }
        )
        seal(staged, manifest)
        return seal(staged, _scored(manifest, Model(staged), job))


def _write(trained: Trained, input_size: int, folder: Path) -> tuple[str, ...]:
    if trained.write:
        return trained.write(folder)
    from coinfer.learning.export import export

    return export(trained.stages, input_size, folder)


def _scored(manifest: Manifest, model: Model, job: Job[Training]) -> Manifest:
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
