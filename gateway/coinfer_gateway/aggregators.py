"""The aggregators behind a gateway: following each, balancing over them, and failing over."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

from coinfer.errors import CoinferError, DeadlineExceeded, Unavailable
from coinfer.transport.channels import credentials, open_channel, until_silent
from coinfer.transport.discovery import for_each_replica
from coinfer.transport.status import from_rpc
from coinfer.v1 import aggregator_pb2 as pb
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer.v1.common_pb2 import STATE_READY
from coinfer_gateway.settings import GatewaySettings

_Reply = TypeVar("_Reply")

if TYPE_CHECKING:
    from coinfer.v1.aggregator_pb2_grpc import AggregatorAsyncStub

    _Send = Callable[["Replica"], grpc.aio.UnaryUnaryCall[Any, _Reply]]

log = logging.getLogger(__name__)

_REPLY_MARGIN = 0.5
"""Seconds past its deadline in which an aggregator's reply may still arrive."""
_RULE_SECONDS = 60.0


class Replica:
    """One aggregator, and the network as it last described it."""

    def __init__(self, address: str, stub: "AggregatorAsyncStub") -> None:
        self.peer = f"the aggregator at {address}"
        self.stub = stub
        self.calls: set[grpc.aio.UnaryUnaryCall[Any, Any]] = set()
        self.replied_at = 0.0
        self.stalled = False
        """It left a query unanswered for long, and has not been heard since."""
        self.update(pb.Network())

    def update(self, network: pb.Network) -> None:
        sizes = [c.model.input_size for c in network.clients if c.state == STATE_READY]
        self.network = network
        self.ready = len(sizes)
        self.input_size = max(sizes, default=32)
        self.rule_names = [rule.name for rule in network.rules]

    def rank(self) -> tuple[bool, int]:
        """The highest is asked first. One that has just started has few clients."""
        return not self.stalled, self.ready

    async def finish(self, call: "grpc.aio.UnaryUnaryCall[Any, _Reply]") -> _Reply:
        self.calls.add(call)
        try:
            reply = await call
            self.replied_at = time.monotonic()
            return reply
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, self.peer) from error
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise Unavailable(f"{self.peer} fell silent; try again") from None
        finally:
            self.calls.discard(call)


class Aggregators:
    def __init__(self, settings: GatewaySettings) -> None:
        self.replicas: list[Replica] = []
        self._target = settings.aggregator
        self._tls = settings.tls
        self._metadata = credentials(settings.service_token)
        self._turn = itertools.count()
        self._trouble = f"no aggregator answers at {self._target}; start one, or check --aggregator"

    async def follow(self) -> None:
        await for_each_replica(self._target, self._watch)

    def best(self) -> Replica:
        if not self.replicas:
            raise Unavailable(self._trouble)
        return max(self.replicas, key=Replica.rank)

    async def query(self, request: pb.QueryRequest, arrived: float) -> pb.QueryResponse:
        """Ask one aggregator, and the next if it fails. The deadline runs from `arrived`."""

        def send(replica: Replica) -> "grpc.aio.UnaryUnaryCall[Any, pb.QueryResponse]":
            request.waited_seconds = time.monotonic() - arrived
            left = replica.network.deadline_seconds - request.waited_seconds
            if left <= 0:
                raise DeadlineExceeded("the deadline passed in the queue; try again later")
            return replica.stub.Query(
                request, timeout=left + _REPLY_MARGIN, metadata=self._metadata
            )

        if len(self.replicas) < 2:
            return await self._first(send, Unavailable, [])
        return await self._hedged(send, arrived)

    async def install_rule(self, content: bytes) -> int:
        """Install on every aggregator, as they need not share a folder. Returns how many."""
        self.best()
        request = pb.InstallRuleRequest(content=content)
        replicas = list(self.replicas)
        for replica in replicas:
            call = replica.stub.InstallRule(request, timeout=_RULE_SECONDS, metadata=self._metadata)
            await replica.finish(call)
        return len(replicas)

    async def fetch_rule(self) -> bytes:
        def send(replica: Replica) -> "grpc.aio.UnaryUnaryCall[Any, pb.FetchRuleResponse]":
            request = pb.FetchRuleRequest()
            return replica.stub.FetchRule(request, timeout=_RULE_SECONDS, metadata=self._metadata)

        return (await self._first(send, CoinferError, [])).content

    async def _hedged(self, send: "_Send[_Reply]", arrived: float) -> _Reply:
        """Ask a second aggregator too, if the first has replied to nobody for half the time left.

        Heartbeats find a frozen one too late for a short deadline. One that is only busy keeps
        replying, so overload does not double itself.
        """
        sent = time.monotonic()
        tried: list[Replica] = []
        patience = (self.best().network.deadline_seconds - (sent - arrived)) / 2
        attempts = [asyncio.create_task(self._first(send, Unavailable, tried))]
        try:
            done, _ = await asyncio.wait(attempts, timeout=max(patience, 0))
            if not done and tried and tried[-1].replied_at < sent + patience / 2:
                tried[-1].stalled = True
                attempts.append(asyncio.create_task(self._first(send, Unavailable, tried)))
                for attempt in asyncio.as_completed(attempts):
                    with contextlib.suppress(CoinferError):
                        return await attempt
            return await attempts[0]
        finally:
            for task in attempts:
                task.cancel()

    async def _first(
        self, send: "_Send[_Reply]", passed_over: type[CoinferError], tried: list[Replica]
    ) -> _Reply:
        failure: CoinferError = Unavailable(self._trouble)
        while untried := [replica for replica in self.replicas if replica not in tried]:
            highest = max(map(Replica.rank, untried))
            best = [replica for replica in untried if replica.rank() == highest]
            tried.append(best[next(self._turn) % len(best)])
            try:
                return await tried[-1].finish(send(tried[-1]))
            except passed_over as error:
                failure = error
        raise failure

    async def _watch(self, address: str) -> None:
        async with open_channel(address, self._tls) as channel:
            replica = Replica(address, AggregatorStub(channel))
            try:
                await self._read_stream(replica)
                # It is stopping in good order, and will finish what it was asked.
                while replica.calls:
                    await asyncio.sleep(0.05)
            except grpc.aio.AioRpcError as error:
                self._complain(str(from_rpc(error, replica.peer)))
            except TimeoutError:
                self._complain(f"{replica.peer} is silent; check that it runs")
            finally:
                for call in replica.calls:
                    call.cancel()

    async def _read_stream(self, replica: Replica) -> None:
        stream = replica.stub.Watch(pb.WatchRequest(), metadata=self._metadata)
        try:
            while True:
                async with until_silent():
                    message = await stream.read()
                if not isinstance(message, pb.WatchResponse):
                    return
                replica.stalled = False
                if message.HasField("network"):
                    replica.update(message.network)
                if replica not in self.replicas:
                    self.replicas.append(replica)
                    log.info("following %s", replica.peer)
        finally:
            if replica in self.replicas:
                self.replicas.remove(replica)
                log.info("lost %s", replica.peer)

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble and not self.replicas:
            self._trouble = trouble
            log.warning("%s", trouble)
