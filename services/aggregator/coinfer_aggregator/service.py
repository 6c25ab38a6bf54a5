"""An aggregator from start to stop."""

import asyncio

from coinfer.core.lifecycle import alongside
from coinfer.transport.channels import HEARTBEAT_SECONDS
from coinfer.transport.server import Server
from coinfer.transport.tls.identity import require_service
from coinfer.v1.aggregator_pb2_grpc import add_AggregatorServicer_to_server
from coinfer_aggregator.metrics import AggregatorMetrics
from coinfer_aggregator.servicer import Aggregator
from coinfer_aggregator.settings import AggregatorSettings

_UPKEEP_SECONDS = 0.5


async def serve(settings: AggregatorSettings, stop: asyncio.Event) -> None:
    settings.refuse_unguarded(join_token=settings.join_token, service_token=settings.service_token)
    require_service(settings.tls)
    metrics = AggregatorMetrics(settings.quorum)
    guards = {
        "Join": ("--join-token", settings.join_token),
        "*": ("--service-token", settings.service_token),
    }
    server = Server("coinfer.v1.Aggregator", settings, metrics, guards)
    aggregator = Aggregator(settings, metrics, server.gate.caller)
    add_AggregatorServicer_to_server(aggregator, server.grpc)
    aggregator.rules.reload()
    await server.start()
    async with alongside(stop, _upkeep(aggregator, server, settings.quorum)):
        await stop.wait()
    await aggregator.drain()
    await server.stop(2 * HEARTBEAT_SECONDS)


async def _upkeep(aggregator: Aggregator, server: Server, quorum: int) -> None:
    membership = aggregator.membership
    while True:
        aggregator.fanout.try_suspended()
        if aggregator.rules.reload():
            membership.changes.announce()
        await server.set_ready(len(membership.panel().members) >= quorum)
        await membership.changes.wait(membership.changes.count, _UPKEEP_SECONDS)
