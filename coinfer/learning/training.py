"""From a job to a published model folder. Clients and the lab both train through here."""

import logging
import pkgutil
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from coinfer.core.kinds import ANOMALY, SINGLE_LABEL, other_kind
from coinfer.core.packages import missing_package
from coinfer.core.spec import Guarantee
from coinfer.core.storage import publish_folder
from coinfer.datasets.groups import counted_once
from coinfer.datasets.holdout import Selection
from coinfer.errors import InvalidInput
from coinfer.learning import recipes
from coinfer.learning.job import Job, Trained
from coinfer.learning.networks import WITHOUT_BATCH_NORM
from coinfer.learning.settings import Training, readers
from coinfer.learning.unseen import open_unseen
from coinfer.models.encoder_folder import EncoderFolder
from coinfer.models.manifest import Manifest, seal
from coinfer.models.runtime import Model

log = logging.getLogger(__name__)


def check_inputs(settings: Training, selection: Selection, kind: str = SINGLE_LABEL) -> None:
    """Refuse at once what could only fail later, in training."""
    if kind not in settings.kinds:
        raise InvalidInput(other_kind(f"--recipe {settings.recipe}", kind))
    if recipes.RECIPES[settings.recipe].torch and not find_spec("torch"):
        raise missing_package(ModuleNotFoundError(name="torch"))
    if settings.private and kind == ANOMALY:
        raise InvalidInput(
            f"--recipe {settings.recipe} adds no noise, so it cannot keep --epsilon; "
            "give --epsilon inf if you trust the network's operator and users"
        )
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
    if settings.needs_offered_encoder and settings.reads("epsilon") and settings.epsilon is None:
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


def check_encoder(encoder: EncoderFolder, settings: Training) -> None:
    """Refuse an encoder of patches where one of whole images is needed, and the reverse."""
    if (wants_patches := ANOMALY in settings.kinds) != bool(encoder.manifest.tiling):
        what, option = ("patches", " --kind anomaly") if wants_patches else ("whole images", "")
        raise InvalidInput(
            f"--recipe {settings.recipe} needs an encoder of {what}, which {encoder.digest[:12]} "
            f"is not; make one with `coinfer encoder{option}`"
        )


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
    before_release: Callable[[Manifest], None] = lambda manifest: None,
) -> Manifest:
    """Run the job's recipe and publish the result as `folder`, which must not exist.

    `before_release` is called once the model is written. A site records its spend there.
    """
    settings, started = job.settings, time.process_time()
    trained = run_recipe(job)
    seconds = time.process_time() - started
    privacy = None
    if settings.epsilon and settings.private:
        assert "counts" in trained.declares, "a private recipe must declare noisy counts"
        privacy = Guarantee(settings.epsilon, settings.delta, job.unit, spent=settings.epsilon)
    with publish_folder(folder, lambda: before_release(manifest)) as staged:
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
                "warnings": (*job.warnings, *trained.warnings),
                **trained.declares,
            }
        )
        seal(staged, manifest)
        manifest = seal(staged, _scored(manifest, Model(staged), job))
    return manifest


def _write(trained: Trained, input_size: int, folder: Path) -> tuple[str, ...]:
    if trained.write:
        return trained.write(folder)
    from coinfer.learning.export import export

    return export(trained.stages, input_size, folder)


def _scored(manifest: Manifest, model: Model, job: Job[Training]) -> Manifest:
    """Add the exported model's held-out accuracy, and a warning if it learnt nothing."""
    if not len(job.held_out) or job.held_out.marks is not None or ANOMALY in job.settings.kinds:
        return manifest
    held_out = job.held_out.take(counted_once(job.held_out.inputs, job.held_out.targets))
    guesses = model.answer(held_out.inputs).probabilities.argmax(1)
    accuracy = float(np.mean(guesses == held_out.targets))
    if manifest.privacy:
        log.info("held-out accuracy: %.1f%%, which stays at this site", 100 * accuracy)
        return manifest
    commonest = float(np.mean(held_out.targets == job.train.counts.argmax()))
    warnings = manifest.warnings
    if accuracy <= commonest and commonest < 1:
        warnings += (
            f"held-out accuracy of {accuracy:.0%} is no better than guessing the commonest class "
            f"({commonest:.0%}); add images, raise --epochs or try another --recipe",
        )
    return manifest.model_copy(update={"held_out_accuracy": accuracy, "warnings": warnings})
