"""A gateway's encoders: fetching them, and running them in batches off the event loop."""

import asyncio
import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from coinfer.core.arrays import Floats, Pixels
from coinfer.core.spec import EncoderSpec
from coinfer.core.tasks import TaskStatus
from coinfer.errors import BadImage, CoinferError, InvalidInput, TooLarge, Unavailable
from coinfer.federation.fairness import FairQueue
from coinfer.images.decoding import resize
from coinfer.images.tiles import tile_count
from coinfer.models.encoder_folder import user_store
from coinfer.transport.aggregators import Aggregators
from coinfer_gateway.cuttings import Size
from coinfer_gateway.uploads import Upload

if TYPE_CHECKING:
    from coinfer.models.encoder import Encoder

log = logging.getLogger(__name__)

_FOLLOW_SECONDS, _RETRY_SECONDS = 0.5, 5.0
_RUN_IMAGES = 4
"""A request is queued in runs of so many, which threads share and a cancellation recalls."""
_MOST_SHARING = 4
"""Threads on one image."""
_TURN_IMAGES = 16
"""Images that are encoded together go on to the clients together, at the cost of one query."""


@dataclass(slots=True)
class _Run:
    pixels: Pixels
    features: asyncio.Future[Floats]


class BatchEncoder:
    """A lone image starts at once. Those that come while every thread is busy form a batch."""

    def __init__(self, encoder: "Encoder", threads: int, parallel: "Encoder | None" = None) -> None:
        """`parallel` shares one image among threads. That is quicker, and more work in all."""
        self.folder = encoder.folder
        self._encoder, self._parallel = encoder, parallel or encoder
        self._threads = self._free = threads
        self._executor = ThreadPoolExecutor(threads, "encode")
        self._queue: FairQueue[_Run] = FairQueue()
        self._waiting = 0

    async def encode(self, caller: str, pixels: Pixels) -> Floats:
        """`pixels: [images, height, width, 3]` to [images, width]."""
        starts = range(0, len(pixels), _RUN_IMAGES)
        runs = [_Run(pixels[start : start + _RUN_IMAGES], asyncio.Future()) for start in starts]
        for run in runs:
            self._queue.push(caller, len(run.pixels), run)
        self._waiting += len(pixels)
        self._dispatch()
        return np.concatenate(await asyncio.gather(*(run.features for run in runs)))

    def _dispatch(self) -> None:
        while self._free and (batch := self._take()):
            is_alone = self._free == self._threads and not self._waiting
            run = partial(_encoded, self._parallel if is_alone else self._encoder, batch)
            self._free -= 1
            work = asyncio.get_running_loop().run_in_executor(self._executor, run)
            work.add_done_callback(lambda work, batch=batch: self._finish(batch, work))  # type: ignore[misc]

    def _take(self) -> list[_Run]:
        room = min(max(_TURN_IMAGES, self._encoder.batch), math.ceil(self._waiting / self._free))
        batch: list[_Run] = []
        while self._queue and (room > 0 or not batch):
            run = self._queue.pop()
            self._waiting -= len(run.pixels)
            if not run.features.done():
                batch.append(run)
                room -= len(run.pixels)
        return batch

    def _finish(self, batch: list[_Run], work: asyncio.Future[list[Floats]]) -> None:
        self._free += 1
        self._dispatch()
        for row, run in enumerate(batch):
            if run.features.done():
                continue
            if error := work.exception():
                run.features.set_exception(error)
            else:
                run.features.set_result(work.result()[row])


def _encoded(encoder: "Encoder", batch: list[_Run]) -> list[Floats]:
    features = encoder.encode(np.concatenate([resize(run.pixels, encoder.size) for run in batch]))
    return np.split(features, np.cumsum([len(run.pixels) for run in batch])[:-1])


class Encoders:
    """The encoders that the tasks offer now. Tasks that have the same one share it."""

    def __init__(self, aggregators: Aggregators, cache: Path | None, threads: int) -> None:
        self._aggregators, self._cache, self._threads = aggregators, cache, threads
        self._loading: dict[str, asyncio.Task[BatchEncoder]] = {}

    async def follow(self) -> None:
        """Load an encoder as soon as it is offered, so that no query waits for it."""
        complaints: set[str] = set()
        while True:
            tasks = {
                task.encoder.digest: task
                for task in self._aggregators.with_snapshots()
                if task.encoder
            }
            if self._aggregators.links:
                self._loading = {key: each for key, each in self._loading.items() if key in tasks}
            loaded = await asyncio.gather(*map(self.get, tasks.values()), return_exceptions=True)
            before, complaints = complaints, {str(e) for e in loaded if isinstance(e, Exception)}
            for complaint in complaints - before:
                log.warning("%s", complaint)
            await asyncio.sleep(_RETRY_SECONDS if complaints else _FOLLOW_SECONDS)

    async def get(self, task: TaskStatus) -> BatchEncoder:
        """It is loaded once, however many wait. After a failure the next caller tries again."""
        assert task.encoder
        loading = self._loading.get(task.encoder.digest)
        if not loading or (loading.done() and loading.exception()):
            loading = asyncio.create_task(self._load(task.name, task.encoder))
            self._loading[task.encoder.digest] = loading
        return loading.result() if loading.done() else await asyncio.shield(loading)

    async def _load(self, task: str, spec: EncoderSpec) -> BatchEncoder:
        from coinfer.models.encoder import Encoder, has_gpu

        store = self._cache or user_store()
        try:
            folder = await self._aggregators.task(task).ask_any(
                lambda replica: replica.link.encoder(task, spec.digest, store, has_gpu())
            )
            encoder = await asyncio.to_thread(Encoder, folder.path, 1, has_gpu())
            shared, parallel = min(self._threads, _MOST_SHARING), None
            if shared > 1 and not encoder.on_gpu:
                parallel = await asyncio.to_thread(Encoder, folder.path, shared)
        except OSError as error:
            raise Unavailable(
                f"the gateway cannot store the encoder ({error.strerror}); set its --encoder-cache"
            ) from error
        except CoinferError as error:
            raise Unavailable(f"the gateway has no encoder: {error}") from error
        place = "a GPU" if encoder.on_gpu else f"{self._threads} threads"
        log.info("encoding with %r (%s) on %s", spec.name, spec.digest[:12], place)
        return BatchEncoder(encoder, self._threads, parallel)


def read_features(
    uploads: Sequence[Upload], digest: str, offered: EncoderSpec | None
) -> tuple[NDArray[Any], list[Size]]:
    """What a user has encoded at home, and for tiles the size of each image."""
    if not offered or digest != offered.digest:
        raise InvalidInput("the features are not from the task's encoder now; see /v1/encoder")
    if offered.tiling:
        codes, sizes = zip(*(_read_tiles(upload, offered) for upload in uploads), strict=True)
        return np.concatenate(codes), list(sizes)
    features = np.empty((len(uploads), offered.width), np.float32)
    for row, upload in zip(features, uploads, strict=True):
        row[:] = np.frombuffer(upload.data, "<f4") if len(upload.data) == row.nbytes else np.nan
        if not np.abs(row).max() <= 1.001 or np.linalg.norm(row) > 1.001:
            raise BadImage(
                f"{upload.name}: not features; send {offered.width} float32 values of length 1"
            )
    return features, []


def _read_tiles(upload: Upload, encoder: EncoderSpec) -> tuple[NDArray[np.uint8], Size]:
    size = int.from_bytes(upload.data[:4], "little"), int.from_bytes(upload.data[4:8], "little")
    with suppress(TooLarge):
        if len(upload.data) == 8 + tile_count(*size, encoder) * encoder.width:
            return np.frombuffer(upload.data, np.uint8, offset=8).reshape(-1, encoder.width), size
    raise BadImage(f"{upload.name}: not features; send its width and height, and its tiles' bytes")
