"""The auditor's gRPC calls."""

import asyncio

from coinfer.audit.page import render
from coinfer.core.audits import Audit
from coinfer.errors import NotFound
from coinfer.transport.aggregators import Aggregators
from coinfer.transport.failures import current_call, unary
from coinfer.transport.metrics import Metrics
from coinfer.transport.protocol import PROTOCOL, check_caller
from coinfer.v1.auditor_pb2 import AuditRequest, AuditResponse
from coinfer.v1.auditor_pb2_grpc import AuditorServicer
from coinfer_auditor.queue import AuditQueue
from coinfer_auditor.staleness import marked
from coinfer_auditor.store import AuditStore


class Auditor(AuditorServicer):
    def __init__(
        self, queue: AuditQueue, store: AuditStore, aggregators: Aggregators, metrics: Metrics
    ) -> None:
        self.metrics = metrics
        self._queue = queue
        self._store = store
        self._aggregators = aggregators

    @unary
    async def StartAudit(self, request: AuditRequest) -> AuditResponse:
        check_caller(current_call.get(), "the auditor")
        client = request.client if request.HasField("client") else None
        return _response([await self._queue.start(request.task, client, request.references)])

    @unary
    async def GetAudit(self, request: AuditRequest) -> AuditResponse:
        return _response(self._marked(request.id))

    @unary
    async def ListAudits(self, request: AuditRequest) -> AuditResponse:
        return _response(self._marked(None))

    @unary
    async def RenderReport(self, request: AuditRequest) -> AuditResponse:
        (audit,) = self._marked(request.id)
        if audit.report is None:
            cause = f"it failed: {audit.error}" if audit.error else "ask again once it is done"
            raise NotFound(f"the audit {audit.id} has no report; {cause}")
        return _response([audit], await asyncio.to_thread(render, audit, audit.report))

    def _marked(self, audit_id: str | None) -> list[Audit]:
        """One audit, or for None all of them, the newest first."""
        check_caller(current_call.get(), "the auditor")
        every = reversed(self._store.audits.values())
        audits = every if audit_id is None else [self._store.get(audit_id)]
        return marked(audits, self._aggregators.statuses())


def _response(audits: list[Audit], html: str = "") -> AuditResponse:
    return AuditResponse(audits=map(Audit.model_dump_json, audits), html=html, protocol=PROTOCOL)
