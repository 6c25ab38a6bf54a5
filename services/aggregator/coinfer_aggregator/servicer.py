"""The aggregator's gRPC calls."""

import asyncio
from collections.abc import AsyncIterator

from coinfer.aggregation.store import RuleStore
from coinfer.errors import CoinferError, Unavailable
from coinfer.transport.channels import HEARTBEAT_SECONDS
from coinfer.transport.metrics import Metrics
from coinfer.transport.status import Context, abort, unary
from coinfer.transport.tensors import unpack_pixels
from coinfer.v1 import aggregator_pb2 as pb
from coinfer.v1.aggregator_pb2_grpc import AggregatorServicer
from coinfer_aggregator.admission import Caller, hold_member
from coinfer_aggregator.fanout import Fanout
from coinfer_aggregator.members import Membership
from coinfer_aggregator.metrics import AggregatorMetrics
from coinfer_aggregator.queries import check_parts, combine_parts
from coinfer_aggregator.settings import AggregatorSettings

_COALESCE_SECONDS = 0.02
"""A burst of changes reaches a watcher as one message."""
_WATCH_BYTES_A_SECOND = 1e6


class Aggregator(AggregatorServicer):
    def __init__(
        self, settings: AggregatorSettings, metrics: AggregatorMetrics, caller: Caller
    ) -> None:
        self.metrics: Metrics = metrics
        self.membership = Membership(metrics, settings)
        self.rules = RuleStore(settings.state)
        self.fanout = Fanout(self.membership, settings, metrics)
        self._settings = settings
        self._caller = caller
        self._in_flight = 0
        self._draining = False
        self._closed = asyncio.Event()

    async def drain(self) -> None:
        """Send the gateways elsewhere, and keep the members until the last query is done."""
        self._draining = True
        self.membership.changes.announce()
        while self._in_flight:
            await asyncio.sleep(_COALESCE_SECONDS)
        self._closed.set()

    async def Join(self, request_iterator: object, context: Context) -> None:  # type: ignore[override]
        try:
            await hold_member(context, self.membership, self._settings, self._caller, self._closed)
        except CoinferError as error:
            self.metrics.record("Join", error.status, 0)
            await abort(context, error)

    @unary
    async def Query(self, request: pb.QueryRequest) -> pb.QueryResponse:
        if self._closed.is_set():
            raise Unavailable("the aggregator is stopping; try again")
        images = len(unpack_pixels(request.pixels))
        parts = check_parts(request.parts, images)
        self.metrics.batch_images.observe(images)
        panel = self.membership.panel()
        self._in_flight += 1
        try:
            answers = await self.fanout.ask(panel, request.pixels, max(0, request.waited_seconds))
        finally:
            self._in_flight -= 1
        return combine_parts(panel, answers, parts, self.rules, self._settings.rule)

    async def Watch(
        self, request: pb.WatchRequest, context: Context
    ) -> AsyncIterator[pb.WatchResponse]:
        changes, seen = self.membership.changes, -1
        while not self._draining:
            changed, seen = seen != changes.count, changes.count
            message = pb.WatchResponse(network=self._network() if changed else None)
            yield message
            rest = _COALESCE_SECONDS + message.ByteSize() / _WATCH_BYTES_A_SECOND
            await asyncio.sleep(min(rest, HEARTBEAT_SECONDS))
            await changes.wait(seen, HEARTBEAT_SECONDS)

    @unary
    async def Locate(self, request: pb.LocateRequest) -> pb.LocateResponse:
        member = self.membership[request.name]
        return pb.LocateResponse(
            client=member.shown(), address=member.link.address, predict_token=member.link.token
        )

    @unary
    async def InstallRule(self, request: pb.InstallRuleRequest) -> pb.InstallRuleResponse:
        await asyncio.to_thread(self.rules.install, request.content)
        self.membership.changes.announce()
        return pb.InstallRuleResponse()

    @unary
    async def FetchRule(self, request: pb.FetchRuleRequest) -> pb.FetchRuleResponse:
        return pb.FetchRuleResponse(content=await asyncio.to_thread(self.rules.content))

    def _network(self) -> pb.Network:
        obstacles = self.rules.obstacles(self.membership.panel().cohort)
        return pb.Network(
            clients=self.membership.clients(),
            rules=[
                pb.RuleInfo(name=r, available=not why, reason=why) for r, why in obstacles.items()
            ],
            default_rule=self._settings.rule,
            quorum=self._settings.quorum,
            deadline_seconds=self._settings.deadline,
        )
