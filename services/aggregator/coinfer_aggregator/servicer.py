"""The aggregator's gRPC calls."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

import grpc

from coinfer.accounts.query_log import QueryLog
from coinfer.core.arrays import check_inputs, images_in
from coinfer.core.heartbeats import HEARTBEAT_SECONDS
from coinfer.core.origins import AUDITOR, Origins
from coinfer.core.tasks import TaskStatus
from coinfer.errors import CoinferError, Forbidden, Unavailable
from coinfer.federation.memory import MemoryBudget
from coinfer.tasks.answering import Answering
from coinfer.transport.auth import AuthInterceptor
from coinfer.transport.callers import describe_caller, log_refusal
from coinfer.transport.failures import Context, abort, current_call, unary
from coinfer.transport.metrics import Metrics
from coinfer.transport.predictions import inputs_of
from coinfer.transport.protocol import PROTOCOL, check_caller
from coinfer.transport.tensors import pack_tensors
from coinfer.transport.watch import pack_update
from coinfer.v1 import aggregator_pb2 as pb
from coinfer_aggregator.admission import Admission, Caller
from coinfer_aggregator.artifacts import Artifacts
from coinfer_aggregator.metrics import AggregatorMetrics
from coinfer_aggregator.queries import Query
from coinfer_aggregator.settings import AggregatorSettings
from coinfer_aggregator.snapshots import Actions
from coinfer_aggregator.tasks import Tasks
from coinfer_aggregator.work import WorkLink

SERVICE = "coinfer.v1.Aggregator"
ARTIFACT_METHODS = ("FetchArtifact", "PutArtifact")
SITE_METHODS = ("Join", "Work", *ARTIFACT_METHODS)
"""What a client may call, with the join token or its own certificate."""

_COALESCE_SECONDS = 0.02
"""A burst of changes reaches a watcher as one message."""
_REST_FOR_WORK = 20
_WATCH_BYTES_A_SECOND = 1e6
_INLINE_BYTES = 2**19
"""More is combined in a thread, so that heartbeats are heard meanwhile."""


class Aggregator:
    def __init__(
        self,
        settings: AggregatorSettings,
        metrics: AggregatorMetrics,
        caller: Caller,
        one_connection: bool,
    ) -> None:
        self.metrics: Metrics = metrics
        self.tasks = Tasks(settings, metrics)
        greeting = pb.JoinResponse(
            patience_seconds=settings.patience, one_connection=one_connection
        )
        self._admission = Admission(self.tasks, metrics, caller, greeting)
        self._caller, self._settings = caller, settings
        self._memory = MemoryBudget(settings.max_query_megabytes)
        self._query_log = QueryLog(settings)
        self._actions = Actions()
        self._in_flight = 0
        self._draining = False

    def add_to(self, server: grpc.aio.Server, auth: AuthInterceptor) -> None:
        artifacts = Artifacts(self.tasks, self._settings, auth)

        async def put(_: object, context: Context) -> pb.PutArtifactResponse:
            await artifacts.put(context)
            return pb.PutArtifactResponse()

        async def watch(_: object, context: Context) -> AsyncIterator[pb.WatchResponse]:
            try:
                check_caller(context, "the aggregator")
            except CoinferError as error:
                log_refusal(context, "a watcher", error)
                await abort(context, error)
            async for message in self._watch():
                yield message

        join = self._streaming("Join", lambda _, context: self._admission.join(context))
        work = self._streaming("Work", lambda _, context: self._admission.work(context))
        handlers: dict[str, Any] = {
            "Join": grpc.stream_stream_rpc_method_handler(join, *_coders("Join")),
            # It takes and gives bytes, so that no message has to copy a query's pixels.
            "Work": grpc.stream_stream_rpc_method_handler(work),
            "Query": grpc.unary_unary_rpc_method_handler(self.Query, *_coders("Query")),
            "Relay": grpc.unary_unary_rpc_method_handler(self.Relay, *_coders("Relay")),
            "Snapshot": grpc.unary_unary_rpc_method_handler(self.Snapshot, *_coders("Snapshot")),
            "Watch": grpc.unary_stream_rpc_method_handler(watch, *_coders("Watch")),
            "FetchArtifact": grpc.unary_stream_rpc_method_handler(
                self._streaming("FetchArtifact", artifacts.fetch), *_coders("FetchArtifact")
            ),
            "PutArtifact": grpc.stream_unary_rpc_method_handler(
                self._streaming("PutArtifact", put), *_coders("PutArtifact")
            ),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])

    async def drain(self) -> None:
        """Send the gateways elsewhere, and keep the members until the last query is done."""
        self._draining = True
        self.tasks.changes.announce()
        while self._in_flight:
            await asyncio.sleep(_COALESCE_SECONDS)
        self._admission.close()
        self._query_log.flush()

    def _streaming(
        self, route: str, method: Callable[[Any, Context], Awaitable[object]]
    ) -> Callable[[Any, Context], Awaitable[object]]:
        async def handler(request: object, context: Context) -> object:
            try:
                return await method(request, context)
            except CoinferError as error:
                self.metrics.record(route, error.status, 0)
                await abort(context, error)

        return handler

    def _task(self, name: str) -> Answering:
        """A gateway tries another replica for one that has just gone here."""
        if self._admission.is_closed:
            raise Unavailable("the aggregator is stopping; try again")
        try:
            return self.tasks.answering(name)
        except CoinferError as error:
            raise Unavailable(str(error)) from None

    @unary
    async def Query(self, request: pb.QueryRequest) -> pb.QueryResponse:
        began = time.monotonic() - max(0, request.waited_seconds)
        query = Query.checked(self._task(request.task), request, self._own_name(request))
        task, origins, images = query.task, query.origins, images_in(query.inputs)
        self.metrics.batch_images.observe(images)
        size, everyone = query.bytes_needed(), any(each.uncalibrated for each in query.requests)
        self._in_flight += 1
        try:
            patience = task.fanout.time_left(time.monotonic() - began)
            async with AsyncExitStack() as held:
                with self._query_log.failures(task.task_name, origins.runs):
                    await held.enter_async_context(
                        self._memory.hold(images, size // images, patience)
                    )
                    members = task.membership.ready()
                    ready = members.taking(query.inputs)
                    runs = await task.ask(ready, query.inputs, origins, began, everyone)
                for run in runs:
                    own = origins.of_images(run.rows.start, run.rows.stop) if runs[1:] else origins
                    self._query_log.note(
                        task.task_name, own.runs, run.error.status if run.error else 200
                    )
                if len(runs) == 1 and runs[0].error:
                    raise runs[0].error
                if size <= _INLINE_BYTES:
                    return query.response(ready, runs, local=ready is not members)
                return await asyncio.to_thread(query.response, ready, runs, ready is not members)
        finally:
            self._in_flight -= 1

    def _own_name(self, request: pb.QueryRequest) -> str:
        """The auditor asks in its own name, and for the combined answer alone."""
        caller = self._caller(context := current_call.get())
        if not caller or caller.role != "auditor":
            return ""
        if any(each.explain or each.keep for each in request.requests):
            error = Forbidden("an auditor's certificate reads no votes; ask through the gateway")
            log_refusal(context, repr(caller.name), error)
            raise error
        return AUDITOR

    @unary
    async def Snapshot(self, request: pb.SnapshotRequest) -> pb.SnapshotResponse:
        who = describe_caller(context := current_call.get(), self._caller(context))
        task, action = self.tasks.named(request.task), request.action
        content = await self._actions.do(task, action, request.name, request.options, who)
        return pb.SnapshotResponse(content=content)

    async def _watch(self) -> AsyncIterator[pb.WatchResponse]:
        sent: dict[str, tuple[object, TaskStatus]] = {}
        while not self._draining:
            seen, started = self.tasks.changes.count, time.thread_time()
            message, before, sent = pb.WatchResponse(protocol=PROTOCOL), sent, {}
            for task, is_cut_off in self.tasks.with_snapshots():
                version = task.membership.changes, task.membership.changes.count
                earlier, status = before.get(task.name) or (None, TaskStatus())
                update = message.tasks.add(name=task.name, cut_off=is_cut_off)
                if earlier != version:
                    update.MergeFrom(pack_update(status, status := task.status()))
                sent[task.name] = version, status
            rest = _REST_FOR_WORK * (time.thread_time() - started)
            rest += _COALESCE_SECONDS + message.ByteSize() / _WATCH_BYTES_A_SECOND
            yield message
            await asyncio.sleep(rest := min(rest, HEARTBEAT_SECONDS))
            await self.tasks.changes.wait(seen, HEARTBEAT_SECONDS - rest)

    @unary
    async def Relay(self, request: pb.RelayRequest) -> pb.RelayResponse:
        task = self._task(request.task)
        client, encoder = task.membership[request.client], task.membership.encoder
        if request.HasField("audit"):
            assert isinstance(client.link, WorkLink)
            return pb.RelayResponse(audit=await client.link.audit(request.audit))
        inputs, started = inputs_of(request.predict), time.perf_counter()
        check_inputs(inputs, [(encoder.width if encoder else 0,)])
        origins = Origins.of(AUDITOR, images_in(inputs))
        with self._query_log.failures(task.task_name, origins.runs):
            outputs = await task.fanout.ask_one(client, inputs, request.predict.model_id, origins)
        seconds = time.perf_counter() - started
        self._query_log.note(task.task_name, origins.runs)
        return pb.RelayResponse(outputs=pack_tensors(outputs), seconds=seconds)


def _coders(method: str) -> tuple[Any, Any]:
    request, response = getattr(pb, f"{method}Request"), getattr(pb, f"{method}Response")
    return request.FromString, response.SerializeToString
