"""A client's model folders: finding the one for the data as it is now, or training it."""

import asyncio
import hashlib
import json
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from coinfer.core.child import run_in_child
from coinfer.core.lifecycle import cores
from coinfer.core.storage import partials, remove_partials, try_lock
from coinfer.datasets.catalog import locate, open_source
from coinfer.datasets.holdout import Selection
from coinfer.datasets.sides import find_sides, image_keys, keys_by_file
from coinfer.datasets.source import Source
from coinfer.errors import BadImage, InvalidInput, TooLarge, Unavailable
from coinfer.images.decoding import decode
from coinfer.learning.devices import default_trainers, gpu_turns
from coinfer.learning.feature_cache import erase_removed
from coinfer.learning.history import History
from coinfer.learning.job import Job
from coinfer.learning.loading import make_job
from coinfer.learning.recipes import RECIPES
from coinfer.learning.settings import KEEP_FREED_MEMORY, Training
from coinfer.learning.training import train_model
from coinfer.learning.unseen import open_unseen
from coinfer.models.encoder_folder import digest_of
from coinfer.models.manifest import Manifest, read_manifest
from coinfer_client.settings import Resources

log = logging.getLogger(__name__)

Progress = Callable[[float], None]
_POLL_SECONDS = 0.2
_READINGS = 3


def listing_of(paths: Iterable[Path]) -> str:
    """A cheap digest of files' names, sizes and times."""
    stamps = [(str(path), (s := path.stat()).st_size, s.st_mtime_ns) for path in paths]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()


async def wait_for_lock(state: Path, names: list[str]) -> IO[str]:
    """The first of these locks that is free, held until its file is closed."""
    while True:
        for name in names:
            if file := try_lock(state / "locks" / name):
                return file
        await asyncio.sleep(_POLL_SECONDS)


@dataclass(frozen=True)
class ModelVersion:
    """A model's folder, and the state of the data that it is for."""

    folder: Path
    listing: str
    fingerprint: str = ""
    spent: float | None = None
    """For a private model, the ε of all fits on its images so far."""


@dataclass(frozen=True)
class ModelStore:
    data: str
    training: Training
    selection: Selection
    resources: Resources
    is_update: bool = False
    """Whether a model of this data is being served."""

    def locate(self, source: Source) -> ModelVersion:
        listing, fingerprint = listing_of(source.files()), source.fingerprint()
        return ModelVersion(self._folder(fingerprint), listing, fingerprint)

    def _folder(self, fingerprint: str) -> Path:
        """The model's folder, named by a digest of the data and the settings."""
        training = self.training
        options = training.effective()
        if training.unseen and training.reads("unseen"):
            options["unseen"] = open_unseen(training.unseen).fingerprint()
        inputs = [fingerprint, options, RECIPES[training.recipe].revision, *self.selection.key]
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:12]
        name = f"{self.selection.name or training.recipe}-{digest}"
        return self.resources.state / "models" / name

    @property
    def history(self) -> History:
        place = str(locate(self.data))
        return History(self.resources.state, self.selection, place, self.resources.epsilon_budget)

    def _keys(self, source: Source) -> dict[int, str]:
        """The key of each of this client's images, by its position."""
        shard = self.selection.shard(source)
        indices = np.union1d(shard.train, shard.held_out)
        return dict(zip(indices.tolist(), image_keys(source, "train", indices), strict=True))

    def last_released(self) -> ModelVersion | None:
        """The newest release of these images that is as private as the options ask, and can serve.

        A weaker one may have been fitted as a trial, and never have left the site.
        """
        source, own = self.open(), self.training
        encoder = digest_of(own.encoder) if own.encoder and own.reads("encoder") else ""
        images = set(self._keys(source).values())
        for spend in reversed(self.history.ledger(images).spends()):
            weaker = spend.epsilon > (own.epsilon or 0) or spend.delta > own.delta
            if weaker or (spend.unit == "image" and own.group_cap):
                continue
            # Another site's data may share an image, such as a black frame.
            is_elsewhere = spend.images and spend.place != self.history.place
            if is_elsewhere and 2 * len(images & spend.images) <= len(spend.images):
                continue
            for state in (self.resources.state, Path(spend.state or self.resources.state)):
                with suppress(InvalidInput):
                    manifest = read_manifest(folder := state / "models" / spend.model)
                    if manifest.privacy and (not manifest.head or manifest.encoder == encoder):
                        spent = self.history.spent(manifest, images)
                        return ModelVersion(folder, listing_of(source.files()), spent=spent)
        return None

    def open(self) -> Source:
        return open_source(self.data, self.resources.state)

    async def get(self, progress: Progress) -> ModelVersion:
        """Reuse a folder, or wait for a turn and train. An existing folder is never touched."""
        version = await self._get(progress)
        return await asyncio.to_thread(self._with_total, version)

    def _with_total(self, version: ModelVersion) -> ModelVersion:
        manifest = read_manifest(version.folder)
        if not manifest.privacy:
            return version
        sides = find_sides(manifest.model_id, self.resources.state)
        images = sides.images if sides else set(self._keys(self.open()).values())
        return replace(version, spent=self.history.spent(manifest, images))

    def finished(self, folder: Path, listing: str) -> ModelVersion:
        """A folder that was given as --model, with the ε spent if it was fitted here."""
        manifest = read_manifest(folder)
        if not (known := manifest.privacy and History.of_model(manifest, self.resources.state)):
            return ModelVersion(folder, listing)
        return ModelVersion(folder, listing, spent=known[0].spent(manifest, known[1]))

    def _look(self, source: Source) -> ModelVersion:
        """Locate the model, and bring what is kept about the images in line with them."""
        version, state = self.locate(source), self.resources.state
        erase_removed(state, source, version.fingerprint)
        if self.selection.name:
            return version
        # A model from before sides were recorded names its images by their positions alone.
        earlier = () if version.folder.exists() else source.earlier_fingerprints()
        for folder in filter(Path.exists, [version.folder, *map(self._folder, earlier)]):
            manifest = read_manifest(folder)
            if not find_sides(manifest.model_id, state):
                keys = self._keys(source)
                keys = keys if folder == version.folder else keys_by_file(keys.values())
                self.history.note_sides(manifest, source.spec, keys)
        return version

    def _finish_release(self, folder: Path) -> None:
        """Publish a fit that was written and paid for when its process was killed."""
        for staged in partials(folder):
            with suppress(InvalidInput):
                manifest = read_manifest(staged)
                sides = find_sides(manifest.model_id, self.resources.state)
                spends = self.history.ledger(sides.images).spends() if sides else []
                if any(spend.model_id == manifest.model_id for spend in spends):
                    staged.rename(folder)
                    return

    async def _get(self, progress: Progress) -> ModelVersion:
        state = self.resources.state
        version = await asyncio.to_thread(lambda: self._look(self.open()))
        if version.folder.exists():
            return version
        with await wait_for_lock(state, [version.folder.name]):
            if not version.folder.exists():
                await asyncio.to_thread(self._finish_release, version.folder)
            remove_partials(version.folder)
            if version.folder.exists():
                return version
            progress(0)
            trainers = self.resources.trainers or default_trainers()
            with await wait_for_lock(state, [f"trainer-{turn}" for turn in range(trainers)]):
                log.info("training %s on %r", self.training.recipe, self.data)
                threads = max(1, cores() // min(trainers, self.selection.clients))
                return await run_in_child(
                    self._train,
                    _logged(progress, coarse=self.training.private),
                    name="training",
                    advice="lower --trainers or --input-size",
                    variables={"OMP_NUM_THREADS": str(threads), **KEEP_FREED_MEMORY},
                    # Clients that already serve on this machine come first.
                    nice=5,
                )

    def _train(self, progress: Progress) -> ModelVersion:
        """Train, in the child. It looks at the data again, which may have changed meanwhile."""
        training, state, device = self.training, self.resources.state, self.resources.device
        # Cached features make an update take seconds, and an inspection would decode every image.
        is_quick_update = self.is_update and training.reads("encoder")
        inspect = self.selection.clients == 1 and not is_quick_update
        with ExitStack() as held:
            if RECIPES[training.recipe].torch and (turns := gpu_turns(device, training.size)):
                held.enter_context(asyncio.run(wait_for_lock(state, turns)))
            for _ in range(_READINGS):
                with suppress(FileNotFoundError):
                    version = self._look(source := self.open())
                    if version.folder.exists():
                        return version
                    keys = self._keys(source)
                    if training.epsilon and training.private:
                        self.history.ledger(set(keys.values())).check(training.epsilon)
                    job = make_job(
                        source, training, self.selection, progress, state, device, inspect=inspect
                    )
                    # The cache may be new. Swept now, a restart has nothing to write.
                    erase_removed(state, source, version.fingerprint)
                    if self._read_all(source, version, job):
                        break
                log.warning("%r changed while it was read; reading it again", self.data)
                time.sleep(_POLL_SECONDS)
            else:
                raise Unavailable(f"{self.data!r} keeps changing; train once it is still")

            def record(manifest: Manifest) -> None:
                self.history.note_sides(manifest, source.spec, keys)
                if manifest.privacy:
                    ledger = self.history.ledger(set(keys.values()))
                    ledger.record(self.history.spend(version.folder.name, manifest))

            train_model(job, version.folder, source.spec, version.fingerprint, record)
            return version

    def _read_all(self, source: Source, version: ModelVersion, job: Job[Training]) -> bool:
        """False if a file has changed since its digest was taken, or was away for a moment."""
        shard = self.selection.shard(source)
        read = np.concatenate([part.indices for part in job.parts])
        skipped = np.setdiff1d(np.union1d(shard.train, shard.held_out), read)
        for _, content in source.encoded("train", skipped) if len(skipped) else ():
            with suppress(BadImage, TooLarge):
                decode(content, self.training.size)
                return False
        return listing_of(source.files()) == version.listing


def _logged(progress: Progress, coarse: bool) -> Progress:
    """`coarse` passes on whole tenths alone, as an exact share gives the number of images away."""
    tenths = 0

    def report(done: float) -> None:
        nonlocal tenths
        if is_new := int(done * 10) > tenths:
            tenths = int(done * 10)
            log.info("training: %d%%", tenths * 10)
        if is_new or not coarse:
            progress(min(tenths / 10 if coarse else done, 0.99))

    return report
