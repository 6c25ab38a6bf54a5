"""What the routes share, and a query's way from uploads to results."""

import time
import unicodedata
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
from fastapi import Query
from starlette.requests import Request

from coinfer.accounts.quotas import Quotas, QuotaSpent
from coinfer.core.arrays import Pixels, Tensors
from coinfer.core.lifecycle import cores
from coinfer.core.results import Result
from coinfer.core.task_names import DEFAULT_TASK, choose_task, frozen_name
from coinfer.core.tasks import TaskStatus
from coinfer.errors import CoinferError, Forbidden, InvalidInput, NotFound, TooLarge, Unavailable
from coinfer.federation.batching import Batcher
from coinfer.federation.fairness import FairPool
from coinfer.federation.replicas import Replica
from coinfer.federation.requests import Question, Results
from coinfer.transport.aggregator_link import AggregatorLink
from coinfer.transport.aggregators import Aggregators, TaskReplicas
from coinfer.transport.queries import pack_query, unpack_results
from coinfer_gateway.access_log import AccessLog, hashes_of
from coinfer_gateway.authentication import Authenticator
from coinfer_gateway.cases import Cases, Layout, Shape
from coinfer_gateway.context import RequestContext, context_of
from coinfer_gateway.cuttings import Covered, Size, Whole, cutting_for
from coinfer_gateway.decoding import Decoder
from coinfer_gateway.encoding import Encoders, read_features
from coinfer_gateway.metrics import GatewayMetrics
from coinfer_gateway.settings import GatewaySettings
from coinfer_gateway.uploads import Upload, as_uploads

TaskName = Annotated[str, Query(description="It may be left out where there is one task.")]
SnapshotName = Annotated[
    str, Query(description="`live` or a snapshot's name. By default the promoted one.")
]

_USUAL_BYTES = 224 * 224 * 3
"""An image whose pixels or results take more than this counts as more than one in the queue."""
_REPLY_MARGIN = 0.5
"""Seconds past its deadline in which an aggregator's reply may still arrive."""


class Gateway:
    def __init__(self, settings: GatewaySettings) -> None:
        self.settings = settings
        self.aggregators = Aggregators(settings.aggregator, settings.tls, settings.service_token)
        self.metrics = metrics = GatewayMetrics(self.aggregators, not settings.wants_key)
        self.authenticator = Authenticator(settings)
        self.quotas = Quotas()
        self.access_log = settings.access_log and AccessLog(
            settings.access_log, not settings.answer_unrecorded, metrics.unrecorded
        )
        self.decoder = Decoder(int(settings.max_megapixels * 1e6))
        threads = settings.encoder_threads or cores()
        self.encoders = Encoders(self.aggregators, settings.encoder_cache, threads)
        self._batchers: dict[str, Batcher] = {}
        self._queue = FairPool(
            settings.max_queue, "the gateway's queue is full; try again in a second"
        )
        self._queued = 0
        metrics.gauge("queued_images", "Images that wait for an answer.", lambda: self._queued)
        metrics.gauge(
            "keys_stale", "1 while --keys cannot be read.", self.authenticator.keys_are_stale
        )

    def tasks(self, context: RequestContext) -> dict[str, TaskReplicas]:
        """The tasks that a caller may use. Raises while no aggregator is heard."""
        self.aggregators.require()
        tasks, user = self.aggregators.tasks, context.user
        own = (name for name in tasks if "@" not in name and (not user or user.may_use(name)))
        return {name: tasks[name] for name in own}

    def task(self, context: RequestContext, name: str) -> TaskReplicas:
        """The task that a caller names, or the only one that it may use."""
        if name and (user := context.user) and not user.may_use(unicodedata.normalize("NFC", name)):
            raise Forbidden(
                f"the key of {user.name!r} is for {', '.join(user.tasks or ())} alone; "
                "ask the operator for more"
            )
        tasks = self.tasks(context)
        # While replicas are restarted one by one, some still know the task as `default`.
        if not name and DEFAULT_TASK in tasks and len(tasks) == 2:
            name = next((own for own, task in tasks.items() if task.status.was_default), "")
        context.task = choose_task(name, tasks)
        return tasks[context.task]

    def answering(self, context: RequestContext, task: str, snapshot: str) -> TaskReplicas:
        """The snapshot of a task that a caller names, or else the promoted one."""
        self.task(context, task)
        name = unicodedata.normalize("NFC", snapshot) or self.aggregators.promoted(context.task)
        if not (replicas := self.aggregators.tasks.get(frozen_name(context.task, name))):
            if snapshot:
                raise NotFound(f"there is no snapshot {name[:70]!r}; see `coinfer snapshot list`")
            raise Unavailable(
                f"no aggregator can read the promoted snapshot {name!r}; the operator must "
                "restore it, or run `coinfer snapshot promote`"
            )
        frozen = replicas.status.snapshot
        context.snapshot, context.snapshot_digest = name, frozen.digest if frozen else ""
        return replicas

    async def ask(
        self,
        context: RequestContext,
        task: str,
        snapshot: str,
        images: Sequence[Upload] | Pixels,
        request: Question,
        cases: Cases | None = None,
        heatmap: bool = False,
    ) -> tuple[Result, Results]:
        """The first rule's result for each upload, which raises if it fails, and the others'.

        `request` has no inputs yet. If it names an encoder, the uploads are features.
        """
        assert context.user
        request.caller, request.user = context.caller, context.user.name
        request.request_id = context.request_id
        if self.access_log:
            size = sum(
                len(each.data) if isinstance(each, Upload) else each.nbytes for each in images
            )
            hashes = partial(hashes_of, images, self.settings.image_hash)
            context.hashes = await self.decoder.parse(context, size, hashes)
        status = self.answering(context, task, snapshot).status
        cutting = cutting_for(status, heatmap)
        if isinstance(images, np.ndarray) and type(cutting) is not Whole:
            images = await self.decoder.parse(context, images.nbytes, partial(as_uploads, images))
        layout = await self._layout(context, images, request, status, cutting, cases)
        request.sizes = layout.case_sizes if layout else ()
        asked = sum(shape.frames for shape in layout.shapes) if layout else len(images)
        try:
            with self.quotas.spend(context.user, asked * cutting.queries, context.caller_left):
                results = await self._ask(context, status, images, layout, request)
        except QuotaSpent:
            self.metrics.over_quota.inc()
            raise
        first, *others = _merged(context, layout, results) if layout else results
        assert isinstance(first, Result)
        pairs = zip(request.rules[1:], others, strict=True)
        context.result = first
        context.compared = {rule: each for rule, each in pairs if isinstance(each, Result)}
        return first, others

    async def _layout(
        self,
        context: RequestContext,
        images: Sequence[Upload] | Pixels,
        request: Question,
        status: TaskStatus,
        cutting: Whole,
        cases: Cases | None,
    ) -> Layout | None:
        """None if each image is one row, and gets an answer of its own."""
        shapes, sizes = [Shape()] * len(images), list[Size]()
        if request.encoder:
            if isinstance(cutting, Covered):
                raise InvalidInput(
                    "this task's heat maps need the images; send those, without --local"
                )
            assert isinstance(images, Sequence)
            features, sizes = read_features(images, request.encoder, status.encoder)
            request.inputs = {"features": features}
            shapes = [Shape(1, cutting.count(size)) for size in sizes] or shapes
        elif isinstance(images, Sequence):
            shapes = await self.decoder.shapes(context, images, cutting)
        if (rows := sum(shape.rows for shape in shapes)) > (most := self.settings.max_images):
            blamed = (
                f"{images[0].name}: " if len(images) == 1 and isinstance(images, Sequence) else ""
            )
            raise TooLarge(
                f"{blamed}a request may hold {most} images, and "
                f"with all their frames and pieces these are {rows}; send fewer, or use "
                "`coinfer predict`, which sends them in parts"
            )
        if not cases and rows == len(images) and type(cutting) is Whole:
            return None
        layout = Layout(shapes, cutting, cases)
        layout.sizes.update(enumerate(sizes))
        return layout

    async def _ask(
        self,
        context: RequestContext,
        status: TaskStatus,
        images: Sequence[Upload] | Pixels,
        layout: Layout | None,
        request: Question,
    ) -> Results:
        for rule in filter(None, request.rules):
            status.rule(rule)
        rows = sum(shape.rows for shape in layout.shapes) if layout else len(images)
        self._queue.hold(context.lease(self._queue), rows * _weight(status, request))
        self._queued += rows
        try:
            if not request.encoder:
                request.inputs = await self._inputs(context, images, layout, status)
                request.encoder = status.encoder.digest if status.encoder else ""
            return await self._batcher(status.name).ask(request)
        finally:
            self._queued -= rows

    async def _inputs(
        self,
        context: RequestContext,
        images: Sequence[Upload] | Pixels,
        layout: Layout | None,
        task: TaskStatus,
    ) -> Tensors:
        """The forms that the ready clients take. Each image is decoded once and encoded once."""
        side = layout.cutting.side if layout else task.input_size
        pixels = await self.decoder.decode(context, images, side, layout)
        if not (task.encoder and task.feature_clients):
            return {"pixels": pixels}
        encoder = await self.encoders.get(task)
        features: Tensors = {"features": await encoder.encode(context.caller, pixels)}
        return (
            features if task.feature_clients == len(task.models) else features | {"pixels": pixels}
        )

    def _batcher(self, name: str) -> Batcher:
        if name not in self._batchers:
            sizes = partial(self._answer_bytes, name)
            self._batchers[name] = Batcher(partial(self._send, name), time.monotonic, sizes)
        return self._batchers[name]

    async def _send(self, name: str, batch: Sequence[Question], since: float) -> list[Results]:
        self.metrics.batch_images.observe(sum(request.images for request in batch))
        query = pack_query(name, batch)

        async def send(replica: Replica[AggregatorLink], waited: float) -> list[Results]:
            query.waited_seconds = waited
            seconds = replica.status.deadline - waited + _REPLY_MARGIN
            return unpack_results(await replica.link.call("Query", query, seconds), batch)

        return await self.aggregators.task(name).query(send, since, pinned=bool(batch[0].keep))

    def _answer_bytes(self, name: str, request: Question) -> int:
        """At the aggregator: two floats for each class of each client, and each rule's result."""
        task = self.aggregators.task(name).status
        return 8 * task.scores * (1 + request.explain) + 4 * task.classes * request.results


def _merged(context: RequestContext, layout: Layout, results: Results) -> Results:
    """For each rule, one result with a row for each upload."""
    merged: Results = []
    for start in range(0, len(results), step := 1 + len(layout.case_sizes)):
        own = results[start : start + step]
        if len(sound := [each for each in own if isinstance(each, Result)]) < step:
            merged.append(next(each for each in own if isinstance(each, CoinferError)))
            continue
        merged.append((uploads := layout.by_upload(sound)).merged.result)
        if not start:
            context.uploads = uploads
            context.cases = layout.by_case(sound) if layout.members else None
    return merged


def _weight(task: TaskStatus, request: Question) -> float:
    # A result is held as it came, joined, and perhaps as text.
    results = 4 * task.classes * (2 + 2 * request.results) + 16 * task.scores * request.explain
    return max(1, 3 * task.input_size**2 / _USUAL_BYTES, results / _USUAL_BYTES)


def gateway_of(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


def task_of(request: Request, name: str) -> TaskReplicas:
    return gateway_of(request).task(context_of(request), name)


def answering(request: Request, task: str, snapshot: str) -> TaskReplicas:
    return gateway_of(request).answering(context_of(request), task, snapshot)
