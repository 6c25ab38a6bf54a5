"""Starting audits and reading their reports."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import grpc
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from coinfer.core.audits import MAX_REFERENCES, Audit
from coinfer.errors import InvalidInput, Unavailable
from coinfer.transport.channels import credentials, open_channel
from coinfer.transport.status import from_rpc
from coinfer.transport.tls.identity import AUDITOR_HOST
from coinfer.v1 import auditor_pb2 as pb
from coinfer.v1.auditor_pb2_grpc import AuditorStub
from coinfer_gateway.context import context_of
from coinfer_gateway.gateway import gateway_of

if TYPE_CHECKING:
    from coinfer.v1.auditor_pb2_grpc import AuditorAsyncStub

router = APIRouter(tags=["audits"])
_Reply = TypeVar("_Reply")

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


async def _ask(
    request: Request, call: Callable[["AuditorAsyncStub", dict[str, Any]], Awaitable[_Reply]]
) -> _Reply:
    context_of(request).require("audits")
    settings = gateway_of(request).settings
    if not settings.auditor:
        raise Unavailable("this gateway knows no auditor; start one, and give it as --auditor")
    options = {"timeout": _PATIENCE_SECONDS, "metadata": credentials(settings.service_token)}
    # Audits are rare, so each call has a channel of its own and never waits out a back-off.
    async with open_channel(settings.auditor, settings.tls, host=AUDITOR_HOST) as channel:
        try:
            return await call(AuditorStub(channel), options)
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, f"the auditor at {settings.auditor}") from error


@router.post("/v1/audits", status_code=202, openapi_extra={"requestBody": _BODY})
async def start_audit(request: Request, response: Response) -> Audit:
    """Queue an audit, and follow it at its `Location`. The same audit is never queued twice."""
    context_of(request).require("audits")
    try:
        # Read by hand, as `curl -d` labels JSON as a form.
        wanted = AuditRequest.model_validate_json(await request.body() or b"{}")
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{str(part)[:60]}: " for part in first["loc"])
        raise InvalidInput(f'{place}{first["msg"]}; send {{"client": NAME}}') from error
    message = pb.StartAuditRequest(client=wanted.client, references=wanted.references)
    reply = await _ask(request, lambda stub, options: stub.StartAudit(message, **options))
    response.headers["location"] = f"/v1/audits/{reply.audit.id}"
    return Audit.model_validate_json(reply.audit.json)


@router.get("/v1/audits")
async def list_audits(request: Request) -> Audits:
    """Every audit that is kept, newest first, without its report."""
    message = pb.ListAuditsRequest()
    reply = await _ask(request, lambda stub, options: stub.ListAudits(message, **options))
    return Audits(audits=[Audit.model_validate_json(audit.json) for audit in reply.audits])


@router.get("/v1/audits/{audit_id}")
async def get_audit(request: Request, audit_id: str) -> Audit:
    """An audit's progress, and its report once it is done."""
    message = pb.GetAuditRequest(id=audit_id)
    reply = await _ask(request, lambda stub, options: stub.GetAudit(message, **options))
    return Audit.model_validate_json(reply.audit.json)


@router.get("/v1/audits/{audit_id}/report.html", response_class=HTMLResponse)
async def report_page(request: Request, audit_id: str) -> HTMLResponse:
    """The report as one page that needs nothing else, to read or to pass on."""
    message = pb.RenderReportRequest(id=audit_id)
    reply = await _ask(request, lambda stub, options: stub.RenderReport(message, **options))
    return HTMLResponse(reply.html, headers={"content-security-policy": _PAGE_POLICY})
