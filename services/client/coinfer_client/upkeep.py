"""Keeping the served model in step with the data, with no pause in answering."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path

from coinfer.data.catalog import open_source
from coinfer.errors import CoinferError
from coinfer.learning.settings import Training
from coinfer.models.runtime import Model
from coinfer.simulation.partitions import Partition
from coinfer_client.order import make_order
from coinfer_client.provision import provide
from coinfer_client.settings import ClientSettings
from coinfer_client.standing import Standing

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(
        self,
        standing: Standing,
        settings: ClientSettings,
        training: Training,
        partition: Partition,
        slot: int,
    ) -> None:
        self._standing = standing
        self._settings = settings
        self._training = training
        self._partition = partition
        self._slot = slot
        self._asked = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._asked.set)

    async def run(self, on_ready: Callable[[], Awaitable[None]]) -> None:
        """Get the first model, or raise. A later failure leaves the served model in place."""
        listing = await asyncio.to_thread(self._listing)
        await self._refresh()
        await on_ready()
        while True:
            listing = await self._next_change(listing)
            try:
                await self._refresh()
            except (CoinferError, OSError) as error:
                self._standing.report_progress(1)
                log.error("still serving the earlier model: %s", error)

    async def _refresh(self) -> None:
        model = await asyncio.to_thread(Model, await self._folder(), self._settings.threads)
        if self._standing.current and self._standing.current.model_id == model.model_id:
            self._standing.report_progress(1)
            log.info("the model is unchanged")
            return
        self._standing.serve(model)
        log.info("serving %s", model.folder)
        for warning in model.manifest.warnings:
            log.warning("%s", warning)

    async def _folder(self) -> Path:
        settings = self._settings
        if settings.model:
            return settings.model
        assert settings.data is not None
        order = await asyncio.to_thread(
            make_order, settings.data, settings.state, self._training, self._partition, self._slot
        )
        await provide(order, settings.trainers, self._standing.report_progress)
        return order.folder

    async def _next_change(self, served: int) -> int:
        """Wait for SIGHUP, or for files that have changed and then stayed still for a period."""
        last = served
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), self._settings.watch)
            listing = await asyncio.to_thread(self._listing)
            if self._asked.is_set() or served != listing == last:
                self._asked.clear()
                return listing
            last = listing

    def _listing(self) -> int:
        """A cheap digest of the watched files' names, sizes and times."""
        settings = self._settings
        if not settings.watch:
            return 0
        try:
            if settings.model:
                paths = sorted(settings.model.iterdir())
            else:
                paths = open_source(settings.data or "", settings.state).files()
            return hash(tuple((path, (s := path.stat()).st_size, s.st_mtime_ns) for path in paths))
        except (CoinferError, OSError):
            return 0
