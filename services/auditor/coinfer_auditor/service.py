"""The auditor from start to stop."""

import asyncio

from coinfer.core.heartbeats import HEARTBEAT_SECONDS
from coinfer.core.lifecycle import alongside
from coinfer.transport.aggregators import Aggregators
from coinfer.transport.metrics import Metrics
from coinfer.transport.server import Server
from coinfer.transport.tls.identity import require_role
from coinfer.v1.auditor_pb2_grpc import add_AuditorServicer_to_server
from coinfer_auditor.consent import check_folders
from coinfer_auditor.gauges import Gauges
from coinfer_auditor.queue import AuditQueue
from coinfer_auditor.schedule import Schedule
from coinfer_auditor.servicer import Auditor
from coinfer_auditor.settings import AuditorSettings
from coinfer_auditor.store import AuditStore

_UPKEEP_SECONDS = 0.5


async def serve(settings: AuditorSettings, stop: asyncio.Event) -> None:
    settings.refuse_unguarded(service_token=settings.service_token)
    require_role(settings.tls, "auditor")
    check_folders(settings)
    store = AuditStore(settings.reports_folder, settings.keep_audits)
    aggregators = Aggregators(settings.aggregator, settings.tls, settings.service_token)
    queue, metrics = AuditQueue(settings, aggregators, store), Metrics("auditor")
    metrics.registry.register(Gauges(store, aggregators))
    guards = {"*": ("--service-token", settings.service_token)}
    server = Server("coinfer.v1.Auditor", settings, metrics, guards)
    add_AuditorServicer_to_server(Auditor(queue, store, aggregators, metrics), server.grpc)
    await server.start()
    schedule = Schedule(settings, aggregators, queue, store)
    jobs = aggregators.follow(), queue.work(), schedule.keep(), _upkeep(aggregators, server)
    async with alongside(stop, *jobs):
        await stop.wait()
    await server.stop(HEARTBEAT_SECONDS)


async def _upkeep(aggregators: Aggregators, server: Server) -> None:
    while True:
        await server.set_ready(bool(aggregators.links))
        await asyncio.sleep(_UPKEEP_SECONDS)
