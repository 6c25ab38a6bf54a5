"""The dashboard and the API reference. Both load nothing from another host."""

import secrets
import time
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from PIL import Image
from starlette.responses import FileResponse

from coinfer.core.arrays import Pixels
from coinfer.core.origins import ANONYMOUS, SHARED_KEY
from coinfer.core.task_names import LIVE
from coinfer.core.tasks import TaskStatus
from coinfer.errors import InvalidInput, NotFound, Unavailable
from coinfer.evaluation import validation_tables
from coinfer.images.decoding import decoding, encode_png, upright_rgb
from coinfer.strategies import RULES
from coinfer_gateway.cases import Layout, Shape
from coinfer_gateway.context import context_of
from coinfer_gateway.cuttings import Covered, Whole
from coinfer_gateway.gateway import gateway_of
from coinfer_gateway.responses import Json
from coinfer_gateway.routes.network import account
from coinfer_gateway.routes.snapshots import report
from coinfer_gateway.samples import read_samples
from coinfer_gateway.traffic import traffic
from coinfer_gateway.uploads import read_body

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
_LARGEST_PREVIEW = 1024
_NAMELESS = (ANONYMOUS, SHARED_KEY)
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
async def status(request: Request, task: str = "") -> Json:
    """About the named task if the caller may use it, and else about the first that it may."""
    gateway, context = gateway_of(request), context_of(request)
    tasks = {}
    with suppress(Unavailable):
        answering = {each.task: each for each in gateway.aggregators.answering()}
        own = sorted(gateway.tasks(context).items())
        tasks = {name: answering.get(name) or each.status for name, each in own}
    shown = tasks.get(task) or next(iter(tasks.values()), TaskStatus())
    user = await account(request)
    return Json(
        {
            "user": None if user.name in _NAMELESS else user,
            "tasks": list(tasks),
            "kind": shown.kind if tasks else None,
            "normal": shown.normal,
            "snapshot": shown.snapshot.name if shown.snapshot else LIVE,
            "refusals": {name: context.refusal(name) for name in ("votes", "audits")},
            "max_megabytes": gateway.settings.max_megabytes,
            "input_size": shown.input_size,
            "heatmap_queries": Covered.queries,
            "deadline": shown.deadline,
            "rules": {name: rule.summary for name, rule in RULES.items()},
            "calibrations": {rule.name: rule.calibration for rule in shown.rules},
            "traffic": traffic(gateway.metrics.registry)
            | {"instance": _INSTANCE, "time": time.monotonic()},
        }
    )


@router.get("/v1/dashboard/report")
async def worded_report(request: Request, snapshot: str, task: str = "") -> Json:
    found = await report(request, snapshot, task)
    tables = [table._asdict() for table in validation_tables.tables(found)]
    return Json({"summary": validation_tables.summary(found), "tables": tables})


class _Fitted(Whole):
    """The picture in its own proportions, in the top left corner of a square."""

    def cut(self, picture: Image.Image) -> Pixels:
        with decoding():
            picture.draft(None, (self.side, self.side))
            fitted = upright_rgb(picture).copy()
        fitted.thumbnail((self.side, self.side))
        self.size = fitted.size
        return np.asarray(fitted.crop((0, 0, self.side, self.side)))[None]


@router.post("/v1/dashboard/preview")
async def preview(
    request: Request,
    size: Annotated[int, Query(ge=1, le=_LARGEST_PREVIEW)],
    frame: Annotated[int, Query(ge=0)] = 0,
    squeeze: bool = True,
) -> Response:
    """One frame as a PNG of the very pixels that a query of this size would have.

    Without `squeeze` it keeps its proportions, and `size` bounds its longer side.
    """
    decoder, context, body = gateway_of(request).decoder, context_of(request), await request.body()
    kind = request.headers.get("content-type", "")
    uploads, _ = await decoder.parse(context, len(body), lambda: read_body(body, kind, 1))
    (shape,) = await decoder.shapes(context, uploads, Whole(size))
    if frame >= (frames := shape.frames):
        raise InvalidInput(f"`frame` is past this file's last; give one from 0 to {frames - 1}")
    cutting = Whole(size) if squeeze else _Fitted(size)
    layout = Layout([Shape()], cutting, None)
    (square,) = await decoder.decode(context, uploads, size, layout, frame)
    width, height = cutting.size if isinstance(cutting, _Fitted) else (size, size)
    pixels = square[:height, :width]
    png = await decoder.parse(context, pixels.nbytes, lambda: encode_png(pixels))
    headers = {"x-frames": str(frames), "x-aspect": str(width / height)}
    return Response(png, headers=headers, media_type="image/png")


@router.get("/v1/dashboard/samples")
def samples(request: Request) -> Json:
    return Json({"samples": read_samples(gateway_of(request).settings.samples)})
