"""The dashboard and the API reference. Both load nothing from another host."""

import secrets
import time
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Request
from starlette.responses import FileResponse

from coinfer.errors import NotFound
from coinfer_gateway.context import context_of
from coinfer_gateway.gateway import gateway_of
from coinfer_gateway.responses import Json
from coinfer_gateway.samples import read_samples
from coinfer_gateway.traffic import traffic

# These routes change with the page, so they are no part of the API.
router = APIRouter(include_in_schema=False)

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_OWN = {path.name: path for path in (Path(__file__).parents[1] / "static").iterdir()}
_SWAGGER = ("swagger-ui-bundle.js", "swagger-ui.css")
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_INSTANCE = secrets.token_hex(4)
"""Tells the page whose totals it has, when gateways restart or share an address."""


@router.api_route("/static/{name}", methods=["GET", "HEAD"])
async def static(name: str) -> FileResponse:
    path = (
        Path(str(files("fastapi_offline")), "static", name) if name in _SWAGGER else _OWN.get(name)
    )
    if path is None or path.suffix not in _TYPES:
        raise NotFound("there is no such file; reload the page")
    return FileResponse(path, headers=_HEADERS, media_type=_TYPES[path.suffix])


@router.api_route("/", methods=["GET", "HEAD"])
async def dashboard() -> FileResponse:
    return await static("index.html")


@router.get("/docs")
async def reference() -> FileResponse:
    return await static("reference.html")


@router.get("/v1/dashboard")
async def status(request: Request) -> Json:
    gateway = gateway_of(request)
    settings = gateway.settings
    return Json(
        {
            "votes": not context_of(request).obstacle("votes"),
            "audits": not context_of(request).obstacle("audits"),
            "max_megabytes": settings.max_megabytes,
            "traffic": traffic(gateway.metrics.registry)
            | {"instance": _INSTANCE, "time": time.monotonic()},
        }
    )


@router.get("/v1/dashboard/samples")
def samples(request: Request) -> Json:
    return Json({"samples": read_samples(gateway_of(request).settings.samples)})
