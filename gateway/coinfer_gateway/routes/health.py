"""Probes and metrics. None of them needs the API key."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.responses import PlainTextResponse

from coinfer.errors import Unavailable
from coinfer_gateway.gateway import gateway_of

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The gateway is alive."""
    return {"status": "alive"}


@router.get("/readyz")
async def readyz(request: Request) -> dict[str, str | int]:
    """A quorum of clients is ready."""
    gateway = gateway_of(request)
    if gateway.access_log:
        gateway.access_log.check()
    network = gateway.aggregators.network()
    if (ready := len(network.models)) < network.quorum:
        raise Unavailable(
            f"{ready} clients are ready, and the quorum is {network.quorum}; "
            "wait for training, or start a client"
        )
    return {"status": "ready", "clients": ready}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """The gateway's Prometheus series."""
    series = generate_latest(gateway_of(request).metrics.registry)
    return Response(series, media_type=CONTENT_TYPE_PLAIN_0_0_4)
