"""Reference models: what a model like the target says about an image that it never saw."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.data.source import Dataset
from coinfer.learning.job import Job
from coinfer.learning.recipes import RECIPES
from coinfer.learning.settings import Training
from coinfer.learning.training import train_model
from coinfer.models.manifest import Manifest
from coinfer.models.runtime import Model
from coinfer.privacy.attacks.observed import References, split_true


def _training_like(manifest: Manifest) -> Training:
    settings = Training.model_validate({"recipe": manifest.recipe, **manifest.settings})
    # An attack head changes only the confidence, and would need strangers' images to train.
    base = RECIPES[settings.recipe].base
    return settings.model_copy(update={"recipe": base}) if base else settings


def train_references(
    manifest: Manifest,
    pool: Dataset,
    judged: Dataset,
    count: int,
    scratch: Path | None,
    progress: Callable[[float], None],
) -> References:
    """Pairs of models on the two halves of `pool`, so that each image is unseen by half of them.

    The halves ignore membership, or the references themselves would tell members apart.
    """
    settings, random = _training_like(manifest), np.random.default_rng(0)
    halves: list[Integers] = []
    while len(halves) < count:
        order = random.permutation(len(pool))
        order = order[np.argsort(pool.targets[order], kind="stable")]
        halves += [order[::2], order[1::2]]
    probabilities = []
    if scratch:
        scratch.mkdir(exist_ok=True)
    for number, rows in enumerate(halves):

        def report(done: float, number: int = number) -> None:
            progress((number + done) / count)

        job = Job(settings, pool.take(rows), pool.take(rows[:0]), seed=number + 1, progress=report)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            train_model(job, Path(folder, "model"))
            probabilities.append(Model(Path(folder, "model")).answer(judged.pixels).probabilities)
    saw = [np.isin(judged.indices, pool.indices[rows]) for rows in halves]
    return References(*split_true(np.array(probabilities), judged.targets), np.array(saw))
