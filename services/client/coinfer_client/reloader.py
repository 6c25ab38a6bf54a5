"""Keeping the served model in step with the data, with no pause in answering."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from coinfer.core.kinds import SINGLE_LABEL, other_kind
from coinfer.datasets.holdout import Selection
from coinfer.datasets.options import join_spec, split_spec
from coinfer.errors import CoinferError, InvalidInput, Unavailable
from coinfer.learning.history import History
from coinfer.learning.settings import Training
from coinfer.models.manifest import Manifest, read_manifest
from coinfer.models.runtime import Model
from coinfer.privacy.ledger import BudgetSpent
from coinfer.strategies import HEADS
from coinfer_client.settings import ClientSettings
from coinfer_client.store import ModelStore, ModelVersion, Progress, listing_of

log = logging.getLogger(__name__)

_KIND_SECONDS = 3.0
"""A site that has its encoder already waits so long to hear how its labels are to be read."""


def check_guarantee(folder: Path, manifest: Manifest, training: Training) -> None:
    """Refuse a finished model that promises less than `--epsilon` asks for."""
    given = manifest.privacy
    if training.epsilon and training.private and (not given or given.epsilon > training.epsilon):
        raise InvalidInput(
            f"the model {folder} was not fitted with --epsilon {training.epsilon:g} or less; "
            "drop that option, or fit one from --data"
        )


class ModelReloader:
    def __init__(self, settings: ClientSettings, training: Training, selection: Selection) -> None:
        self._settings = settings
        self._store = ModelStore(settings.data or "", training, selection, settings)
        self._served: tuple[object, ...] = ()
        """What the network is told of the served model."""
        self._listing = ""
        """Of the files that the last attempt was made on."""
        self._asked, self._has_kind = asyncio.Event(), asyncio.Event()
        self._waits_for_kind = training.needs_offered_encoder and not settings.model
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._asked.set)

    @property
    def history(self) -> History:
        return self._store.history

    def retrain(self, training: Training) -> None:
        """Use these settings from now on."""
        self._store = replace(self._store, training=training)
        self._asked.set()

    def take_kind(self, kind: str, normal: str) -> None:
        """Read the data as the first task that greets this client asks, and refuse any other."""
        (place, options), model = split_spec(self._store.data), self._settings.model
        kinds, what = self._store.training.kinds, f"--recipe {self._store.training.recipe}"
        if model:
            head = read_manifest(model).head
            kinds, what = (HEADS[head].kind if head else SINGLE_LABEL,), "this model"
        elif self._has_kind.is_set() or "kind" in options.given():
            kinds, what = (options.kind,), f"--kind {options.kind}"
        if kind not in kinds:
            if self._has_kind.is_set():
                raise Unavailable(
                    f"the task is now {kind[:20]}; restart this client to fit for that"
                )
            raise InvalidInput(other_kind(what, kind))
        wanted = options.model_copy(
            update={"kind": kind, "normal": options.normal or normal or None}
        )
        if wanted.given() != options.given() and not (model or self._has_kind.is_set()):
            data = join_spec(place, wanted)
            self._store = replace(self._store, data=data)
            self._asked.set()
        self._has_kind.set()

    async def run(self, progress: Progress, serve: Callable[[Model], Awaitable[None]]) -> None:
        """Get the first model, or raise. A later failure leaves the served model in place."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_kind.wait(), _KIND_SECONDS * self._waits_for_kind)
        await self._reload(progress, serve)
        while True:
            await self._next_change()
            try:
                await self._reload(progress, serve)
            except (CoinferError, OSError) as error:
                progress(1)
                log.error("still serving the earlier model: %s", error)

    async def _reload(self, progress: Progress, serve: Callable[[Model], Awaitable[None]]) -> None:
        self._asked.clear()
        if self._settings.model:
            listing = await asyncio.to_thread(self._list)
            version = await asyncio.to_thread(self._store.finished, self._settings.model, listing)
        else:
            version = await self._get(progress)
        self._listing = version.listing
        model = await asyncio.to_thread(Model, version.folder, self._settings.threads)
        if self._settings.model:
            check_guarantee(model.folder, model.manifest, self._store.training)
        model.spent = version.spent
        if (description := (model.model_id, model.manifest.warnings, model.spent)) == self._served:
            progress(1)
            log.info("the model is unchanged")
            return
        await serve(model)
        self._served, self._store = description, replace(self._store, is_update=True)
        log.info("serving %s", model.folder)
        for warning in model.manifest.warnings:
            log.warning("%s", warning)

    async def _get(self, progress: Progress) -> ModelVersion:
        try:
            return await self._store.get(progress)
        except BudgetSpent as error:
            # Serving what has been released already costs nothing.
            if not (version := await asyncio.to_thread(self._store.last_released)):
                raise
            log.error("still serving the earlier model: %s", error)
            return version

    async def _next_change(self) -> None:
        """Wait for SIGHUP, or for files that have changed and then stayed still for a period."""
        last = self._listing
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), self._settings.watch)
            listing = await asyncio.to_thread(self._list)
            if self._asked.is_set() or self._listing != listing == last:
                self._listing = listing
                return
            last = listing

    def _list(self) -> str:
        model = self._settings.model
        with contextlib.suppress(CoinferError, OSError):
            return listing_of(sorted(model.iterdir()) if model else self._store.open().files())
        return ""
