"""An aggregator from start to stop."""

import asyncio
import logging

from coinfer.core.heartbeats import HEARTBEAT_SECONDS
from coinfer.core.lifecycle import allow_files, alongside
from coinfer.transport.auth import RequiredTokens
from coinfer.transport.server import Server
from coinfer.transport.tls.identity import require_role
from coinfer_aggregator.metrics import AggregatorMetrics
from coinfer_aggregator.servicer import ARTIFACT_METHODS, SERVICE, SITE_METHODS, Aggregator
from coinfer_aggregator.settings import AggregatorSettings

log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 0.5
_OWN_FILES = 24
"""The process's own, and the connections of a gateway and an auditor."""


async def serve(settings: AggregatorSettings, stop: asyncio.Event) -> None:
    settings.refuse_unguarded(join_token=settings.join_token, service_token=settings.service_token)
    require_role(settings.tls, "service")
    settings, one_connection = _within_file_limit(settings)
    metrics = AggregatorMetrics()
    joining = "--join-token", settings.join_token, settings.previous_join_token
    tokens: RequiredTokens = {
        **dict.fromkeys(SITE_METHODS, joining),
        "*": ("--service-token", settings.service_token),
    }
    server = Server(SERVICE, settings, metrics, tokens, shared=ARTIFACT_METHODS)
    aggregator = Aggregator(settings, metrics, server.auth.caller, one_connection)
    aggregator.add_to(server.grpc, server.auth)
    if settings.join_port is not None:
        files = settings.join_cert, settings.join_key
        aggregator.add_to(*server.add_public_port(settings.join_port, "--join-port", *files))
    await server.start()
    async with alongside(stop, _upkeep(aggregator, server, settings), aggregator.tasks.follow()):
        await stop.wait()
        await aggregator.drain()
    await server.stop(2 * HEARTBEAT_SECONDS)


def _within_file_limit(settings: AggregatorSettings) -> tuple[AggregatorSettings, bool]:
    """Settings that the limit on open files can hold, and whether a client has one connection."""
    spare = allow_files(4 * settings.max_clients + 1024) - _OWN_FILES
    if spare >= 2 * settings.max_clients:
        return settings, False
    most = max(1, min(settings.max_clients, spare))
    log.warning(
        "the limit on open files leaves one connection for each of %d clients, so heartbeats may "
        "wait behind queries; raise `ulimit -n`, or lower --max-clients to %d",
        most,
        spare // 2,
    )
    return settings.model_copy(update={"max_clients": most}), True


async def _upkeep(aggregator: Aggregator, server: Server, settings: AggregatorSettings) -> None:
    while True:
        for task in aggregator.tasks:
            task.membership.remove_silent(settings.quorum, settings.patience)
        answering = [each for each, _ in aggregator.tasks.with_snapshots()]
        for each in answering:
            each.fanout.probe()
        await server.set_ready(any(each.has_quorum for each in answering))
        await asyncio.sleep(_UPKEEP_SECONDS)
