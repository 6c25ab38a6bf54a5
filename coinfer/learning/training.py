"""From a data source to a published model folder. Clients and the lab both train through here."""

import logging
import os
import pkgutil
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.core.labels import label_key
from coinfer.core.lifecycle import cores
from coinfer.core.packages import missing_package
from coinfer.core.spec import Guarantee
from coinfer.core.storage import publish_folder
from coinfer.data.catalog import DEFAULT_STATE
from coinfer.data.groups import bounded, group_ids, hold_out_singly, hold_out_whole
from coinfer.data.holdout import Selection
from coinfer.data.inspection import load_inspected, log_warnings
from coinfer.data.source import Dataset, Source
from coinfer.errors import InvalidInput
from coinfer.learning import recipes
from coinfer.learning.devices import Device
from coinfer.learning.encoder_store import made_encoder
from coinfer.learning.features import load_features
from coinfer.learning.job import Job, Trained
from coinfer.learning.networks import WITHOUT_BATCH_NORM
from coinfer.learning.settings import Training, readers
from coinfer.learning.unseen import open_unseen
from coinfer.models.encoder_folder import DEFAULT_ENCODER, EncoderFolder, find_encoder
from coinfer.models.manifest import Manifest, seal
from coinfer.models.runtime import Model
from coinfer.privacy.ledger import Ledger

log = logging.getLogger(__name__)

_LOADING_SHARE, _ENCODING_SHARE = 0.05, 0.97


def check_inputs(settings: Training, selection: Selection) -> None:
    """Refuse at once what could only fail later, in training."""
    if recipes.RECIPES[settings.recipe].torch and not find_spec("torch"):
        raise missing_package(ModuleNotFoundError(name="torch"))
    if settings.private and not settings.reads("epsilon"):
        raise InvalidInput(
            f"--recipe {settings.recipe} adds no noise, so it cannot keep --epsilon; "
            f"drop that, or choose one of: {readers('epsilon')}"
        )
    if settings.private and settings.reads("network"):
        if settings.network_name not in WITHOUT_BATCH_NORM:
            raise InvalidInput(
                f"--epsilon cannot hold for --network {settings.network}, whose batch norm mixes "
                f"images; choose one of: {', '.join(WITHOUT_BATCH_NORM)}"
            )
        if not find_spec("opacus"):
            raise missing_package(ModuleNotFoundError(name="opacus"))
    if settings.needs_offered_encoder and settings.epsilon is None:
        raise InvalidInput(
            "--recipe ridge gives the aggregator a summary of this site's images, from which its "
            "operator can tell which images were used; choose --epsilon 8 or less to hide that "
            "with noise, at some cost in accuracy, or --epsilon inf if you trust the operator"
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
    state: Path = DEFAULT_STATE,
    device: Device = "auto",
    inspect: bool = False,
) -> Job[Training]:
    """Load the selected images, or their features. `inspect` logs what `coinfer check` would."""
    check_inputs(settings, selection)
    shard = selection.shard(source)
    own = np.concatenate([shard.train, shard.held_out])
    encoder = _encoder(settings, state) if settings.reads("encoder") else None
    share = _ENCODING_SHARE if encoder else _LOADING_SHARE

    def loading(done: float) -> None:
        progress(done * share)

    if encoder:
        if inspect:
            log_warnings(source)
        threads = int(os.environ.get("OMP_NUM_THREADS") or cores())
        gpu = device != "cpu"
        images = load_features(source, "train", encoder, own, state, loading, threads, gpu)
    elif inspect:
        images = load_inspected(source, settings.size, own, loading)
    else:
        images = source.load("train", settings.size, own, loading)
    groups = source.groups("train")[images.indices]
    if settings.private:
        images = _with_sorted_labels(images)
        is_held_out, rows = _divide_singly(source, images, settings, selection)
    else:
        is_held_out = np.isin(images.indices, shard.held_out)
        linked = group_ids(images.inputs, groups)
        is_held_out = hold_out_whole(linked, images.targets, is_held_out, selection.seed)
        rows = np.flatnonzero(~is_held_out)
    if not len(rows):
        raise InvalidInput(f"{source.spec} has no readable training image; check its files")
    if settings.flips is None:
        settings = settings.model_copy(update={"flips": source.mirror_safe})

    def unseen() -> Dataset:
        if settings.unseen:
            return open_unseen(settings.unseen).load("train", settings.size)
        return source.load("train", settings.size, selection.others_held_out(source))

    return Job(
        settings,
        train=images.take(rows),
        held_out=images.take(np.flatnonzero(is_held_out)),
        seed=selection.seed,
        progress=lambda done: progress(share + done * (1 - share)),
        unseen=unseen,
        units=np.unique(groups[rows], return_inverse=True)[1] if settings.group_cap else None,
        left_out=images.take(np.setdiff1d(np.flatnonzero(~is_held_out), rows)),
        state=state,
        wanted_device=device,
        encoder=encoder,
    )


def _encoder(settings: Training, state: Path) -> EncoderFolder:
    if settings.encoder:
        return find_encoder(settings.encoder, state / "encoders")
    if settings.needs_offered_encoder:
        raise InvalidInput(f"the recipe {settings.recipe} needs an encoder; give --encoder DIR")
    return made_encoder(settings.backbone or DEFAULT_ENCODER, settings.size, state)


def _with_sorted_labels(images: Dataset) -> Dataset:
    """A sheet's classes come in the order of their first files, which one image can change."""
    labels = tuple(sorted(images.labels, key=label_key))
    places = {label: place for place, label in enumerate(labels)}
    targets = np.array([places[label] for label in images.labels])[images.targets]
    return replace(images, labels=labels, targets=targets)


def _divide_singly(
    source: Source, images: Dataset, settings: Training, selection: Selection
) -> tuple[Mask, Integers]:
    """Which images are held out, and the rows to train on. No unit of ε moves another."""
    every = source.group_names("train")
    names = [label_key(every[index]) for index in images.indices]
    if settings.group_cap and not any(names):
        raise InvalidInput(
            f"--group-cap needs groups, and {source.spec} names none; "
            "add a column such as `patient` to its sheet, or drop the option"
        )
    share, groups = selection.settings.hold_out, source.groups("train")[images.indices]
    is_held_out = hold_out_singly(images.inputs, names, share, selection.seed)
    rows = np.flatnonzero(~is_held_out)
    kept = bounded(images.inputs[rows], images.targets[rows], groups[rows], settings.group_cap)
    if len(kept) < len(rows):
        log.info("left out %d images that are copies or past --group-cap", len(rows) - len(kept))
    return is_held_out, rows[kept]


def run_recipe(job: Job[Training]) -> Trained:
    recipe = recipes.RECIPES[job.settings.recipe]
    if recipe.torch:
        import torch

        torch.manual_seed(job.seed)
    trained: Trained = pkgutil.resolve_name(f"{recipes.__name__}.{recipe.function}")(job)
    return trained


def train_model(
    job: Job[Training],
    folder: Path,
    data: str = "",
    fingerprint: str = "",
    ledger: Ledger | None = None,
) -> Manifest:
    """Run the job's recipe and publish the result as `folder`, which must not exist.

    A private fit that may leave its site must be given the site's `ledger`.
    """
    settings, started = job.settings, time.process_time()
    trained = run_recipe(job)
    seconds = time.process_time() - started
    privacy = None
    if settings.epsilon and settings.private:
        assert "counts" in trained.declares, "a private recipe must declare noisy counts"
        promise = settings.epsilon, settings.delta, settings.unit
        privacy = ledger.spend(*promise, folder.name) if ledger else Guarantee(*promise, promise[0])
    with publish_folder(folder) as staged:
        manifest = Manifest.model_validate(
            {
                "labels": job.train.labels,
                "counts": job.train.counts.tolist(),
                "input_size": settings.size,
                "recipe": settings.recipe,
                "network": settings.network_name,
                "scale": recipes.RECIPES[settings.recipe].scale,
                "privacy": privacy,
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
    guesses = model.answer(job.held_out.inputs).probabilities.argmax(1)
    accuracy = float(np.mean(guesses == job.held_out.targets))
    if manifest.privacy:
        log.info("held-out accuracy: %.1f%%, which stays at this site", 100 * accuracy)
        return manifest
    commonest = float(np.mean(job.held_out.targets == job.train.counts.argmax()))
    warnings = manifest.warnings
    if accuracy <= commonest < 1:
        warnings += (
            f"held-out accuracy of {accuracy:.0%} is no better than guessing the commonest class "
            f"({commonest:.0%}); add images, raise --epochs or try another --recipe",
        )
    return manifest.model_copy(update={"held_out_accuracy": accuracy, "warnings": warnings})
