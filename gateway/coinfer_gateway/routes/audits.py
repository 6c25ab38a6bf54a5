"""Starting audits and reading their reports."""

import grpc
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from coinfer.core.audits import MAX_REFERENCES, Audit
from coinfer.errors import InvalidInput, NotFound, Unavailable
from coinfer.transport.channels import credentials, open_channel
from coinfer.transport.failures import from_rpc
from coinfer.transport.protocol import check_protocol
from coinfer.transport.tls.identity import AUDITOR_HOST
from coinfer.v1 import auditor_pb2 as pb
from coinfer.v1.auditor_pb2_grpc import AuditorStub
from coinfer_gateway.context import context_of
from coinfer_gateway.gateway import TaskName, gateway_of, task_of

router = APIRouter(tags=["audits"])

_PATIENCE_SECONDS = 30.0
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class AuditRequest(BaseModel):
    # A misspelt "client" must not start an audit of the whole network.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    client: str | None = Field(None, min_length=1, max_length=100)
    """Leave it out to audit the network's combined answer."""
    references: int = Field(0, ge=0, le=MAX_REFERENCES)
    """Reference models to train for the attacks lira and rmia: 0, or an even number."""


class Audits(BaseModel):
    audits: list[Audit]


_BODY = {"content": {"application/json": {"schema": AuditRequest.model_json_schema()}}}


async def _ask(request: Request, method: str, message: pb.AuditRequest) -> tuple[list[Audit], str]:
    """The audits in the auditor's reply that are of the caller's tasks, and its page."""
    (context := context_of(request)).require("audits")
    settings, user = gateway_of(request).settings, context.user
    if not settings.auditor:
        raise Unavailable("this gateway knows no auditor; start one, and give it as --auditor")
    peer, metadata = f"the auditor at {settings.auditor}", credentials(settings.service_token)
    # Audits are rare, so each call has a channel of its own and never waits out a back-off.
    async with open_channel(settings.auditor, settings.tls, host=AUDITOR_HOST) as channel:
        try:
            call = getattr(AuditorStub(channel), method)
            reply = await call(message, timeout=_PATIENCE_SECONDS, metadata=metadata)
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, peer) from error
    check_protocol(reply.protocol, peer, "the gateway")
    audits = [
        a for a in map(Audit.model_validate_json, reply.audits) if user and user.may_use(a.task)
    ]
    if message.id and not audits:
        raise NotFound(f"there is no audit {message.id[:60]!r}; GET /v1/audits lists them")
    return audits, reply.html


@router.post("/v1/audits", status_code=202, openapi_extra={"requestBody": _BODY})
async def start_audit(request: Request, response: Response, task: TaskName = "") -> Audit:
    """Queue an audit, and follow it at its `Location`. The same audit is never queued twice."""
    context_of(request).require("audits")
    try:
        # Read by hand, as `curl -d` labels JSON as a form.
        wanted = AuditRequest.model_validate_json(await request.body() or b"{}")
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{str(part)[:60]}: " for part in first["loc"])
        raise InvalidInput(f'{place}{first["msg"]}; send {{"client": NAME}}') from error
    name = task_of(request, task).status.name
    message = pb.AuditRequest(task=name, client=wanted.client, references=wanted.references)
    (audit,), _ = await _ask(request, "StartAudit", message)
    response.headers["location"] = f"/v1/audits/{audit.id}"
    return audit


@router.get("/v1/audits")
async def list_audits(request: Request, task: TaskName = "") -> Audits:
    """The audits that are kept, of one task or of all, newest first and without their reports."""
    audits, _ = await _ask(request, "ListAudits", pb.AuditRequest())
    name = task and task_of(request, task).status.name
    return Audits(audits=[audit for audit in audits if name in ("", audit.task)])


@router.get("/v1/audits/{audit_id}")
async def get_audit(request: Request, audit_id: str) -> Audit:
    """An audit's progress, and its report once it is done."""
    (audit,), _ = await _ask(request, "GetAudit", pb.AuditRequest(id=audit_id))
    return audit


@router.get("/v1/audits/{audit_id}/report.html", response_class=HTMLResponse)
async def report_page(request: Request, audit_id: str) -> HTMLResponse:
    """The report as one page that needs nothing else, to read or to pass on."""
    _, page = await _ask(request, "RenderReport", pb.AuditRequest(id=audit_id))
    return HTMLResponse(page, headers={"content-security-policy": _PAGE_POLICY})
