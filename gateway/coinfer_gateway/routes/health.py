"""Probes and metrics. None of them needs the API key."""

import unicodedata

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.responses import PlainTextResponse

from coinfer.core.tasks import TaskStatus
from coinfer.errors import Unavailable
from coinfer_gateway.gateway import TaskName, gateway_of

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The gateway is alive."""
    return {"status": "alive"}


@router.get("/readyz")
async def readyz(request: Request, task: TaskName = "") -> dict[str, str | int]:
    """A quorum of clients is ready: in the named task, or else in any."""
    gateway = gateway_of(request)
    if gateway.access_log:
        gateway.access_log.check()
    gateway.aggregators.require()
    # This route needs no key, so it lists no names.
    wanted = unicodedata.normalize("NFC", task)
    statuses = [each for each in gateway.aggregators.answering() if wanted in ("", each.task)]
    best = max(statuses, key=lambda status: len(status.models), default=TaskStatus())
    if (ready := len(best.models)) < best.quorum:
        raise Unavailable(
            f"{ready} clients are ready, and the quorum is {best.quorum}; "
            "wait for training, or start a client" + ", and check the task's name" * bool(task)
        )
    return {"status": "ready", "clients": ready}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """The gateway's Prometheus series."""
    series = generate_latest(gateway_of(request).metrics.registry)
    return Response(series, media_type=CONTENT_TYPE_PLAIN_0_0_4)
