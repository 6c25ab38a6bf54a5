"""What an operator installs in a task: calibrations, the fitted rule and admissions."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from coinfer.core.tasks import Artifact
from coinfer.errors import NotFound
from coinfer_gateway import schemas
from coinfer_gateway.context import context_of
from coinfer_gateway.gateway import SnapshotName, TaskName, answering, task_of
from coinfer_gateway.replication import install

router = APIRouter(tags=["network"])

_CALIBRATION, _RULE = "/v1/calibration", "/v1/rules/learned"
_ADMISSION = "/v1/admissions"
_BYTES = "application/octet-stream"
_FILE = {"content": {_BYTES: {"schema": schemas.BINARY}}}
_ClientName = Annotated[str, Query(max_length=200)]
_RuleName = Annotated[str, Query(description="By default the aggregator's.")]


@router.get(_CALIBRATION)
async def calibration(
    request: Request, rule: _RuleName = "", task: TaskName = "", snapshot: SnapshotName = ""
) -> schemas.Calibration:
    """Whether a rule is calibrated for the clients that are ready now."""
    status = answering(request, task, snapshot).status
    asked = status.rule(rule)
    return schemas.Calibration(
        rule=asked.name, **asdict(asked.calibration), **status.missing.to_json()
    )


@router.put(_CALIBRATION, openapi_extra={"requestBody": _FILE})
async def install_calibration(request: Request, task: TaskName = "") -> dict[str, int]:
    """Install a calibration that `coinfer calibrate` made, on every aggregator."""
    (context := context_of(request)).require("rules")
    return await install(task_of(request, task), "calibration", "", await request.body(), context)


@router.delete(_CALIBRATION)
async def remove_calibration(
    request: Request, rule: _RuleName = "", task: TaskName = ""
) -> dict[str, int]:
    """Go back to the rule's own probabilities, on every aggregator."""
    (context := context_of(request)).require("rules")
    replicas = task_of(request, task)
    return await install(replicas, "calibration", replicas.status.rule(rule).name, None, context)


@router.put(_RULE, openapi_extra={"requestBody": _FILE})
async def install_rule(request: Request, task: TaskName = "") -> dict[str, int]:
    """Install a rule that `coinfer fit` made, on every aggregator."""
    (context := context_of(request)).require("rules")
    return await install(task_of(request, task), "rule", "learned", await request.body(), context)


@router.get(_RULE, response_class=Response, responses={200: _FILE})
async def fetch_rule(request: Request, task: TaskName = "") -> Response:
    """The installed rule, with the answers that it was fitted on."""
    context_of(request).require("rules")
    replicas = task_of(request, task)
    # An install a moment ago may not have been announced yet, so each is asked for its own.
    try:
        content = await replicas.ask_any(
            lambda replica: replica.link.fetch(replicas.status.name, Artifact("rule", "learned"))
        )
    except NotFound:
        raise NotFound("the rule 'learned' is not fitted; run `coinfer fit --data`") from None
    return Response(content, media_type=_BYTES)


@router.put(_ADMISSION)
async def admit(request: Request, client: _ClientName, task: TaskName = "") -> dict[str, int]:
    """Have a client's present model heard, whatever its screening says."""
    (context := context_of(request)).require("rules")
    return await install(task_of(request, task), "admissions", client, b"admitted", context)


@router.delete(_ADMISSION)
async def end_admission(
    request: Request, client: _ClientName, task: TaskName = ""
) -> dict[str, int]:
    """Leave a client to its screening again."""
    (context := context_of(request)).require("rules")
    return await install(task_of(request, task), "admissions", client, None, context)
