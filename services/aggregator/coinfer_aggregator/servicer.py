"""The aggregator's gRPC calls."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack
from typing import Any

import grpc

from coinfer.accounts.query_log import QueryLog
from coinfer.core.heartbeats import HEARTBEAT_SECONDS
from coinfer.core.origins import AUDITOR, Origins
from coinfer.errors import CoinferError, Forbidden, Unavailable
from coinfer.federation.fanout import Fanout
from coinfer.federation.membership import Membership
from coinfer.federation.memory import MemoryBudget
from coinfer.strategies import REVISION
from coinfer.tasks.rule_store import RuleStore
from coinfer.transport.callers import describe_caller, log_refusal
from coinfer.transport.decisions import pack_calibration, pack_missing
from coinfer.transport.metrics import Metrics
from coinfer.transport.origins import unpack_origins
from coinfer.transport.status import Context, abort, current_call, unary
from coinfer.transport.statuses import pack_client, pack_encoder
from coinfer.transport.tensors import pack_answer, unpack_input
from coinfer.transport.watch import WatchWriter
from coinfer.v1 import aggregator_pb2 as pb
from coinfer.v1.aggregator_pb2_grpc import AggregatorServicer, add_AggregatorServicer_to_server
from coinfer_aggregator.admission import Admission, Caller
from coinfer_aggregator.classes import ClassFile
from coinfer_aggregator.encoding import MomentReceiver, encoder_pieces, images_of, open_offered
from coinfer_aggregator.links import WorkLink
from coinfer_aggregator.metrics import AggregatorMetrics
from coinfer_aggregator.queries import bytes_needed, check_parts, combine_parts, runs_of
from coinfer_aggregator.settings import AggregatorSettings

log = logging.getLogger(__name__)

SITE_METHODS = ("Join", "Work", "FetchEncoder", "GiveMoment")
"""What a client may call, with the join token or its own certificate."""

_COALESCE_SECONDS = 0.02
"""A burst of changes reaches a watcher as one message."""
_REST_FOR_WORK = 20
_WATCH_BYTES_A_SECOND = 1e6
_INLINE_BYTES = 2**19
"""More is combined in a thread, so that heartbeats are heard meanwhile."""


class Aggregator(AggregatorServicer):
    def __init__(
        self,
        settings: AggregatorSettings,
        metrics: AggregatorMetrics,
        caller: Caller,
        one_connection: bool,
    ) -> None:
        self.metrics: Metrics = metrics
        self._encoder = open_offered(settings.encoder) if settings.encoder else None
        offered = self._encoder.spec if self._encoder else None
        self.membership = Membership(settings, time.monotonic, offered)
        self._moments = MomentReceiver(self.membership)
        self._caller = caller
        self.class_file = ClassFile(settings.classes, self.membership) if settings.classes else None
        self.rules = RuleStore(settings.state)
        self.fanout = Fanout(self.membership, settings, metrics)
        self._admission = Admission(self.membership, settings, metrics, caller, one_connection)
        self._memory = MemoryBudget(settings.max_query_megabytes)
        self._settings = settings
        self.query_log = QueryLog(settings)
        self._in_flight = 0
        self._draining = False
        metrics.count_members(self.membership)

    def add_to(self, server: grpc.aio.Server) -> None:
        """`Work` takes and gives bytes, so that no message has to copy a query's pixels."""
        raw: dict[str, Any] = {"Work": grpc.stream_stream_rpc_method_handler(self.Work)}
        service = "coinfer.v1.Aggregator"
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, raw)])
        add_AggregatorServicer_to_server(self, server)

    async def drain(self) -> None:
        """Send the gateways elsewhere, and keep the members until the last query is done."""
        self._draining = True
        self.membership.changes.announce()
        while self._in_flight:
            await asyncio.sleep(_COALESCE_SECONDS)
        self._admission.close()
        self.query_log.flush()

    async def Join(self, request_iterator: object, context: Context) -> None:  # type: ignore[override]
        await self._stream("Join", context, self._admission.join(context))

    async def Work(self, request_iterator: object, context: Context) -> None:  # type: ignore[override]
        await self._stream("Work", context, self._admission.work(context))

    async def FetchEncoder(self, request: pb.FetchEncoderRequest, context: Context) -> None:  # type: ignore[override]
        async def send() -> None:
            self._caller(context)
            async for piece in encoder_pieces(self._encoder, request):
                await context.write(pb.FetchEncoderResponse(content=piece))

        await self._stream("FetchEncoder", context, send())

    async def GiveMoment(self, request_iterator: object, context: Context) -> pb.GiveMomentResponse:
        async def receive() -> None:
            self._admission.site(context)
            await self._moments.receive(context)

        await self._stream("GiveMoment", context, receive())
        return pb.GiveMomentResponse()

    async def _stream(self, route: str, context: Context, handler: Awaitable[None]) -> None:
        try:
            await handler
        except CoinferError as error:
            self.metrics.record(route, error.status, 0)
            await abort(context, error)

    @unary
    async def Query(self, request: pb.QueryRequest) -> pb.QueryResponse:
        if self._admission.is_closed:
            raise Unavailable("the aggregator is stopping; try again")
        began = time.monotonic() - max(0, request.waited_seconds)
        pixels, features = images_of(request, self.membership.encoder)
        images, input_bytes = len(pixels), pixels.nbytes
        input_bytes += 2 * features.values.nbytes if features else 0
        parts = check_parts(request.parts, images)
        origins = self._origins(request, images)
        self.metrics.batch_images.observe(images)
        size = input_bytes + bytes_needed(self.membership.ready(), parts, images)
        self._in_flight += 1
        try:
            patience = self.fanout.time_left(time.monotonic() - began)
            async with AsyncExitStack() as held:
                with self.query_log.failures(origins.runs):
                    room = self._memory.hold(images, size // images, patience)
                    await held.enter_async_context(room)
                    members = self.membership.ready()
                    ready = members.taking(pixels.size > 0, features is not None)
                    runs = await self.fanout.ask(
                        ready,
                        pixels,
                        runs_of(parts),
                        time.monotonic() - began,
                        origins,
                        features,
                        everyone=any(part.uncalibrated for part in parts),
                    )
                for run in runs:
                    own = origins.of_images(run.rows.start, run.rows.stop) if runs[1:] else origins
                    self.query_log.note(own.runs, run.error.status if run.error else 200)
                if len(runs) == 1 and runs[0].error:
                    raise runs[0].error
                seen = pixels if pixels.size else None
                local = ready is not members
                arguments = ready, runs, parts, self.rules, self._settings.rule, seen, local
                if size <= _INLINE_BYTES:
                    return combine_parts(*arguments)
                return await asyncio.to_thread(combine_parts, *arguments)
        finally:
            self._in_flight -= 1

    async def Watch(
        self, request: pb.WatchRequest, context: Context
    ) -> AsyncIterator[pb.WatchResponse]:
        changes, seen, writer = self.membership.changes, -1, WatchWriter(request.deltas)
        while not self._draining:
            message, started = pb.WatchResponse(), time.thread_time()
            if seen != changes.count:
                seen = changes.count
                message = writer.message((c.status for c in self.membership), self._network())
            rest = _REST_FOR_WORK * (time.thread_time() - started)
            rest += _COALESCE_SECONDS + message.ByteSize() / _WATCH_BYTES_A_SECOND
            message.cut_off = self.membership.is_cut_off
            yield message
            await asyncio.sleep(rest := min(rest, HEARTBEAT_SECONDS))
            await changes.wait(seen, HEARTBEAT_SECONDS - rest)

    @unary
    async def Locate(self, request: pb.LocateRequest) -> pb.LocateResponse:
        client = self.membership[request.name]
        return pb.LocateResponse(
            client=pack_client(client.status),
            address=client.address,
            predict_token=client.secret,
            dials_out=isinstance(client.link, WorkLink),
        )

    @unary
    async def Relay(self, request: pb.RelayRequest) -> pb.RelayResponse:
        client, asked = self.membership[request.name], request.predict
        if request.HasField("audit"):
            if not isinstance(client.link, WorkLink):
                raise Unavailable(f"{request.name!r} must dial out to take an audit")
            return pb.RelayResponse(audit=await client.link.audit(request.audit))
        width = self._encoder.manifest.width if self._encoder else 0
        inputs, started = unpack_input(asked, width), time.perf_counter()
        model_id = asked.model_id or (client.status.model.model_id if client.status.model else "")
        origins = Origins.of(AUDITOR, len(inputs))
        with self.query_log.failures(origins.runs):
            answer = await self.fanout.ask_one(client, inputs, model_id, origins)
        seconds = time.perf_counter() - started
        self.query_log.note(origins.runs)
        return pb.RelayResponse(answer=pack_answer(answer, model_id), seconds=seconds)

    @unary
    async def InstallRule(self, request: pb.InstallRuleRequest) -> pb.InstallRuleResponse:
        await asyncio.to_thread(self.rules.install, request.content)
        self.membership.changes.announce()
        self._log_change("installed the rule `learned`", request.content)
        return pb.InstallRuleResponse()

    @unary
    async def FetchRule(self, request: pb.FetchRuleRequest) -> pb.FetchRuleResponse:
        return pb.FetchRuleResponse(content=await asyncio.to_thread(self.rules.content))

    @unary
    async def InstallCalibration(
        self, request: pb.InstallCalibrationRequest
    ) -> pb.InstallCalibrationResponse:
        new = await asyncio.to_thread(self.rules.install_calibration, request.content)
        self.membership.changes.announce()
        if new.every:
            self._log_change(f"installed a calibration of {new.rule!r}", request.content)
        return pb.InstallCalibrationResponse()

    @unary
    async def RemoveCalibration(
        self, request: pb.RemoveCalibrationRequest
    ) -> pb.RemoveCalibrationResponse:
        await asyncio.to_thread(self.rules.remove_calibration, request.rule)
        self.membership.changes.announce()
        self._log_change(f"removed the calibration of {request.rule!r}")
        return pb.RemoveCalibrationResponse()

    @unary
    async def ListClasses(self, request: pb.ListClassesRequest) -> pb.ListClassesResponse:
        listed = self.membership.class_list.aliases if self.membership.class_list else {}
        classes = [pb.ClassInfo(name=name, aliases=others) for name, others in listed.items()]
        return pb.ListClassesResponse(classes=classes)

    def _origins(self, request: pb.QueryRequest, images: int) -> Origins:
        """The auditor asks in its own name, and for the combined answer alone."""
        caller = self._caller(context := current_call.get())
        if not caller or caller.role != "auditor":
            return unpack_origins(request.origins, images)
        if any(part.explain for part in request.parts):
            error = Forbidden("an auditor's certificate reads no votes; ask through the gateway")
            log_refusal(context, repr(caller.name), error)
            raise error
        return Origins.of(AUDITOR, images)

    def _log_change(self, what: str, content: bytes = b"") -> None:
        who = describe_caller(context := current_call.get(), self._caller(context))
        digest = f", with the SHA-256 {hashlib.sha256(content).hexdigest()}" if content else ""
        log.info("%s %s%s", who, what, digest)

    def _network(self) -> pb.Network:
        cohort = self.membership.ready().cohort
        return pb.Network(
            rules=[
                pb.RuleInfo(
                    name=rule,
                    available=not why,
                    reason=why,
                    calibration=pack_calibration(self.rules.calibration(rule, cohort)),
                    fit=self.rules.rules[rule].choose(cohort).digest if cohort else "",
                )
                for rule, why in self.rules.obstacles(cohort).items()
            ],
            missing=pack_missing(self.rules.missing(cohort)),
            revision=REVISION,
            has_class_list=self.membership.class_list is not None,
            default_rule=self._settings.rule,
            quorum=self._settings.quorum,
            deadline_seconds=self._settings.deadline,
            encoder=pack_encoder(self.membership.encoder),
        )
