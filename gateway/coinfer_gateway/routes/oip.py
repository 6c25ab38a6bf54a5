"""The Open Inference Protocol, in which the whole network is one model."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response

import coinfer
from coinfer.errors import NotFound, Unavailable
from coinfer_gateway.context import context_of
from coinfer_gateway.gateway import gateway_of
from coinfer_gateway.oip.replies import MODEL, OUTPUTS, VERSION, reply, wanted_outputs
from coinfer_gateway.oip.requests import Inference, read_inference
from coinfer_gateway.responses import CHUNK_VALUES, Json
from coinfer_gateway.routes.health import readyz
from coinfer_gateway.uploads import MOST_INFLATION

router = APIRouter(tags=["Open Inference Protocol"])

_INPUTS = {"image": ("BYTES", [-1]), "pixels": ("UINT8", [-1, -1, -1, 3])}
_EXAMPLE = Inference.model_validate(
    {"inputs": [{"name": "pixels", "datatype": "UINT8", "shape": [1, 1, 1, 3], "data": [9, 9, 9]}]}
).model_dump(exclude_none=True)


def _check_model(request: Request, model: str) -> None:
    if (model, request.path_params.get("version", VERSION)) != (MODEL, VERSION):
        raise NotFound(f"there is no such model; ask for `{MODEL}`, whose version is {VERSION}")


async def _readiness(request: Request, content: dict[str, Any]) -> Json:
    try:
        await readyz(request)
    except Unavailable as error:
        return Json(content | {"ready": False, "error": str(error)}, error.status)
    return Json(content | {"ready": True})


@router.get("/v2")
async def server_metadata() -> dict[str, Any]:
    extensions = ["binary_tensor_data", "classification", "model_configuration", "parameters"]
    return {"name": "coinfer", "version": coinfer.__version__, "extensions": extensions}


@router.get("/v2/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/v2/health/ready")
async def server_ready(request: Request) -> Json:
    """A quorum of clients is ready."""
    return await _readiness(request, {"live": True})


@router.get("/v2/models")
async def list_models() -> dict[str, list[str]]:
    return {"models": [MODEL]}


@router.get("/v2/models/{model}/ready")
@router.get("/v2/models/{model}/versions/{version}/ready", include_in_schema=False)
async def model_ready(request: Request, model: str) -> Json:
    _check_model(request, model)
    return await _readiness(request, {"name": MODEL})


def _tensors(table: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, "datatype": row[0], "shape": row[1]} for name, row in table.items()]


@router.get("/v2/models/{model}")
@router.get("/v2/models/{model}/versions/{version}", include_in_schema=False)
async def model_metadata(request: Request, model: str) -> dict[str, Any]:
    """The one model is `coinfer`. A request gives one of its two inputs."""
    _check_model(request, model)
    tensors = {"inputs": _tensors(_INPUTS), "outputs": _tensors(OUTPUTS)}
    return {"name": MODEL, "versions": [VERSION], "platform": "coinfer", **tensors}


@router.get("/v2/models/{model}/config")
@router.get("/v2/models/{model}/versions/{version}/config", include_in_schema=False)
async def model_config(request: Request, model: str) -> dict[str, Any]:
    """The metadata again, in the form that Triton's tools read."""
    _check_model(request, model)

    def described(table: dict[str, Any], **more: bool) -> list[dict[str, Any]]:
        return [
            {"name": name, "data_type": f"TYPE_{kind.replace('BYTES', 'STRING')}", "dims": shape}
            | more
            for name, (kind, shape, *_) in table.items()
        ]

    tensors = {"input": described(_INPUTS, optional=True), "output": described(OUTPUTS)}
    return {"name": MODEL, "platform": "coinfer", "max_batch_size": 0, **tensors}


@router.post(
    "/v2/models/{model}/infer",
    openapi_extra={"requestBody": {"content": {"application/json": {"example": _EXAMPLE}}}},
)
@router.post("/v2/models/{model}/versions/{version}/infer", include_in_schema=False)
async def infer(request: Request, model: str) -> Response:
    """The collaborative prediction. The request's parameter `rule` chooses the rule."""
    _check_model(request, model)
    gateway, context, body = gateway_of(request), context_of(request), await request.body()
    size = len(body) * (MOST_INFLATION if "content-encoding" in request.headers else 1)
    inference, images = await gateway.decoder.parse(
        context, size, lambda: read_inference(body, request.headers, gateway.settings)
    )
    outputs = wanted_outputs(inference)
    outcome, _ = await gateway.ask(context, images, (inference.options.rule,))
    gateway.decisions.count(outcome)
    if outcome.probabilities.size <= CHUNK_VALUES:
        return reply(inference, outputs, outcome)
    return await asyncio.to_thread(reply, inference, outputs, outcome)
