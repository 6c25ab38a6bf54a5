"""From a data source to a recipe's job: the images to train on, and those held out."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Mask, no_pixels
from coinfer.core.findings import NOT_KNOWN
from coinfer.core.kinds import ANOMALY, GOOD
from coinfer.core.labels import label_key
from coinfer.core.lifecycle import cores
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.datasets.holdout import Selection
from coinfer.datasets.inspection import load_inspected, log_warnings
from coinfer.datasets.source import Dataset, Source
from coinfer.errors import InvalidInput
from coinfer.learning.devices import Device
from coinfer.learning.division import divide
from coinfer.learning.encoder_store import made_encoder
from coinfer.learning.features import load_features
from coinfer.learning.job import Job
from coinfer.learning.settings import Training
from coinfer.learning.training import check_encoder, check_inputs
from coinfer.learning.unseen import open_unseen
from coinfer.models.encoder_folder import DEFAULT_ENCODER, EncoderFolder, find_encoder

_LOADING_SHARE, _ENCODING_SHARE = 0.05, 0.97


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
    check_inputs(settings, selection, source.options.kind)
    shard = selection.shard(source)
    own = np.concatenate([shard.train, shard.held_out])
    encoder = _encoder(settings, state) if settings.reads("encoder") else None
    is_tiled = source.options.kind == ANOMALY
    if encoder:
        check_encoder(encoder, settings)
    if is_tiled and not source.is_good("train")[own].any():
        raise InvalidInput(
            f"{selection.name or 'this site'} has no good image in {source.spec}; put some in a "
            f"class called {source.options.normal or GOOD!r}, or name their class with --normal"
        )
    share = _ENCODING_SHARE if encoder and not is_tiled else _LOADING_SHARE

    def loading(done: float) -> None:
        progress(done * share)

    if encoder and not is_tiled:
        if inspect:
            log_warnings(source, encoder.spec)
        threads = int(os.environ.get("OMP_NUM_THREADS") or cores())
        gpu = device != "cpu"
        images = load_features(source, "train", encoder, own, state, loading, threads, gpu)
    elif inspect:
        tiles = encoder.spec if encoder else None
        images = load_inspected(source, settings.size, own, loading, tiles)
    else:
        images = source.load("train", settings.size, own, loading)
    groups = source.groups("train")[images.indices]
    failed = np.array(images.unencoded, np.int64)
    unencoded = source.dataset("train", failed, no_pixels(len(failed)))
    if (marks := source.marks("train")) is not None:
        # A finding that the site does not look for is unknown there, and never absent.
        if not (is_labelled := (marks[own] != NOT_KNOWN).any(0)).any():
            raise InvalidInput(f"no finding of {source.spec} is known for any image; label some")
        images, unencoded = (_with_findings(each, is_labelled) for each in (images, unencoded))
    elif settings.private:
        images, unencoded = _with_sorted_labels(images), _with_sorted_labels(unencoded)
    division = divide(source, images, shard, settings, selection, state)
    rows = division.trained_on
    if not len(rows) and len(unencoded) and not settings.private:
        raise InvalidInput(f"the encoder fails on every image of {source.spec}; tell its operator")
    # Under ε, to stop would tell the encoder's maker that it has failed on every image.
    if not (len(rows) or len(unencoded)):
        raise InvalidInput(f"{source.spec} has no readable training image; check its files")
    has_groups = any(source.group_names("train"))
    if settings.flips is None:
        settings = settings.model_copy(update={"flips": source.mirror_safe})

    def unseen() -> Dataset:
        if settings.unseen:
            return open_unseen(settings.unseen).load("train", settings.size)
        return source.load("train", settings.size, selection.others_held_out(source))

    return Job(
        settings,
        train=images.take(rows),
        held_out=images.take(division.held_out),
        seed=selection.seed,
        progress=lambda done: progress(share + done * (1 - share)),
        unseen=unseen,
        groups=np.unique(groups[rows], return_inverse=True)[1] if has_groups else None,
        left_out=images.take(division.left_out),
        unencoded=unencoded,
        warnings=division.warnings,
        wanted_device=device,
        encoder=encoder,
        source=source,
    )


def _encoder(settings: Training, state: Path) -> EncoderFolder:
    if settings.encoder:
        return find_encoder(settings.encoder, state / "encoders")
    if settings.needs_offered_encoder:
        raise InvalidInput(f"the recipe {settings.recipe} needs an encoder; give --encoder DIR")
    return made_encoder(settings.backbone or DEFAULT_ENCODER, settings.size, state)


def _with_findings(images: Dataset, is_kept: Mask) -> Dataset:
    """Only some of the findings, in the order of their names, which no one image can change."""
    assert images.marks is not None
    columns = sorted(np.flatnonzero(is_kept), key=lambda column: label_key(images.labels[column]))
    labels, marks = tuple(images.labels[column] for column in columns), images.marks[:, columns]
    return replace(images, labels=labels, marks=marks, targets=(marks > 0).argmax(1))


def _with_sorted_labels(images: Dataset) -> Dataset:
    """A sheet's classes come in the order of their first files, which one image can change."""
    labels = tuple(sorted(images.labels, key=label_key))
    places = {label: place for place, label in enumerate(labels)}
    targets = np.array([places[label] for label in images.labels])[images.targets]
    return replace(images, labels=labels, targets=targets)
