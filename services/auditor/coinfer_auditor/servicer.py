"""The auditor's gRPC calls."""

from coinfer.audit.page import render
from coinfer.core.audits import Audit
from coinfer.errors import NotFound
from coinfer.transport.metrics import Metrics
from coinfer.transport.status import unary
from coinfer.v1 import auditor_pb2 as pb
from coinfer.v1.auditor_pb2_grpc import AuditorServicer
from coinfer_auditor.queue import AuditQueue
from coinfer_auditor.store import AuditStore
from coinfer_auditor.watcher import Watcher


def _packed(audit: Audit) -> pb.Audit:
    return pb.Audit(id=audit.id, json=audit.model_dump_json())


class Auditor(AuditorServicer):
    def __init__(
        self, queue: AuditQueue, store: AuditStore, watcher: Watcher, metrics: Metrics
    ) -> None:
        self.metrics = metrics
        self._queue = queue
        self._store = store
        self._watcher = watcher

    @unary
    async def StartAudit(self, request: pb.StartAuditRequest) -> pb.StartAuditResponse:
        client = request.client if request.HasField("client") else None
        audit = await self._queue.start(client, request.references)
        return pb.StartAuditResponse(audit=_packed(audit))

    @unary
    async def GetAudit(self, request: pb.GetAuditRequest) -> pb.GetAuditResponse:
        (audit,) = self._watcher.marked([self._store.get(request.id)])
        return pb.GetAuditResponse(audit=_packed(audit))

    @unary
    async def ListAudits(self, request: pb.ListAuditsRequest) -> pb.ListAuditsResponse:
        audits = self._watcher.marked(reversed(self._store.audits.values()))
        return pb.ListAuditsResponse(audits=map(_packed, audits))

    @unary
    async def RenderReport(self, request: pb.RenderReportRequest) -> pb.RenderReportResponse:
        (audit,) = self._watcher.marked([self._store.get(request.id)])
        if audit.report is None:
            cause = f"it failed: {audit.error}" if audit.error else "ask again once it is done"
            raise NotFound(f"the audit {audit.id} has no report; {cause}")
        return pb.RenderReportResponse(html=render(audit, audit.report))
