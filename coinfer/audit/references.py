"""Reference models: what a model like the target says about an image that it never saw."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from coinfer.audit.attacks.observed import References, split_true
from coinfer.audit.refits import Refits
from coinfer.audit.targets import TargetModel
from coinfer.core.arrays import Integers
from coinfer.learning.encoder_store import made_encoder
from coinfer.learning.job import Job
from coinfer.learning.recipes import RECIPES
from coinfer.learning.settings import Training
from coinfer.learning.training import train_model
from coinfer.models.encoder_folder import DEFAULT_ENCODER
from coinfer.models.manifest import REVISED_FORMAT, Manifest
from coinfer.models.runtime import Model
from coinfer.strategies import HEADS
from coinfer.strategies.ridge.algebra import REVISION
from coinfer.strategies.voting.means import MeansHead


def _training_like(manifest: Manifest) -> Training:
    settings = Training.model_validate({"recipe": manifest.recipe, **manifest.settings})
    # An attack head changes only the confidence, and would need strangers' images to train.
    base = RECIPES[settings.recipe].base
    return settings.model_copy(update={"recipe": base}) if base else settings


def _units(target: TargetModel) -> Integers | None:
    """The group of each row of `target.grouped`, if groups are the model's unit of ε."""
    privacy = target.manifest.privacy
    return target.grouped[1] if privacy and privacy.unit == "group" else None


def refits_of(target: TargetModel, progress: Callable[[float], None]) -> Refits:
    """The refits of a head on an encoder. Their rows are those of `target.grouped`."""
    assert target.manifest.head
    images = target.load(target.grouped[0], 0, target.encoder, progress=progress)
    settings = _training_like(target.manifest)
    revision = REVISION if target.manifest.format_version >= REVISED_FORMAT else 0
    return Refits(HEADS[target.manifest.head].head, settings, images, _units(target), revision)


def _halves(target: TargetModel, count: int) -> list[Integers]:
    """Rows of `target.grouped`. A group stays whole, or its other images would stand in for it."""
    indices, groups = target.grouped
    random, halves = np.random.default_rng(0), list[Integers]()
    classes = target.source.targets("train")[indices][np.unique(groups, return_index=True)[1]]
    while len(halves) < count:
        order = random.permutation(len(classes))
        is_first = np.isin(groups, order[np.argsort(classes[order], kind="stable")][::2])
        halves += [np.flatnonzero(is_first), np.flatnonzero(~is_first)]
    return halves


def train_references(
    target: TargetModel,
    judged: Integers,
    count: int,
    scratch: Path | None,
    progress: Callable[[float], None],
) -> References:
    """Pairs of models on two halves of the site, so that each image is unseen by half of them.

    `judged` are positions in the training split. The halves ignore membership, or the references
    themselves would tell members apart.
    """
    manifest, halves = target.manifest, _halves(target, count)
    rows = np.searchsorted(target.grouped[0], judged)
    if manifest.head:
        return refits_of(target, progress).references(halves, rows, len(manifest.trained_on))
    settings, probabilities = _training_like(manifest), []
    if scratch:
        scratch.mkdir(exist_ok=True)
    if settings.reads("encoder"):
        # A version-1 folder has its encoder and head in one graph. Today's head is the nearest.
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            encoder = made_encoder(
                settings.backbone or DEFAULT_ENCODER, settings.size, Path(folder)
            )
            images = target.load(target.grouped[0], 0, encoder, progress=progress)
        refits = Refits(MeansHead, settings, images)
        return refits.references(halves, rows, len(manifest.trained_on))
    pool, units = target.load(target.grouped[0]), _units(target)
    for number, half in enumerate(halves):

        def report(done: float, number: int = number) -> None:
            progress((number + done) / count)

        job = Job(settings, pool.take(half), pool.take(half[:0]), seed=number + 1, progress=report)
        if units is not None:
            job = replace(job, groups=units[half])
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            train_model(job, Path(folder, "model"))
            answer = Model(Path(folder, "model")).answer(pool.pixels[rows])
        probabilities.append(answer.probabilities)
    true, rest = split_true(np.array(probabilities), pool.targets[rows])
    return References(true, rest, saw=np.array([np.isin(rows, half) for half in halves]))
