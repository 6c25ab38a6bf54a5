"""The Open Inference Protocol, in which each task is a model."""

import asyncio
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response

import coinfer
from coinfer.core.task_names import DEFAULT_TASK
from coinfer.errors import InvalidInput, NotFound, Unavailable
from coinfer.federation.requests import Question
from coinfer_gateway.context import context_of
from coinfer_gateway.gateway import gateway_of
from coinfer_gateway.oip.replies import MODEL, VERSION, outputs_of, reply, wanted_outputs
from coinfer_gateway.oip.requests import Inference, read_inference
from coinfer_gateway.responses import CHUNK_VALUES, Json
from coinfer_gateway.routes.health import readyz
from coinfer_gateway.uploads import MOST_INFLATION

router = APIRouter(tags=["Open Inference Protocol"])

_INPUTS = {"image": ("BYTES", [-1]), "pixels": ("UINT8", [-1, -1, -1, 3])}
_EXAMPLE = Inference.model_validate(
    {"inputs": [{"name": "pixels", "datatype": "UINT8", "shape": [1, 1, 1, 3], "data": [9, 9, 9]}]}
).model_dump(exclude_none=True)


def _task(request: Request, model: str) -> str:
    """The task that a model stands for. `coinfer` is the only one, unless a task has that name."""
    gateway, version = gateway_of(request), request.path_params.get("version", VERSION)
    name = "" if model == MODEL and model not in gateway.aggregators.tasks else model
    # While no aggregator is heard, the only model is not ready, and is described all the same.
    with suppress(Unavailable):
        try:
            gateway.task(context_of(request), name)
        except (NotFound, InvalidInput):
            version = ""
    if version != VERSION:
        names = ", ".join(f"`{name}`" for name in _models(request))
        raise NotFound(f"there is no such model; ask for {names}, whose version is {VERSION}")
    return name


def _outputs(request: Request, model: str) -> dict[str, Any]:
    task, kind = _task(request, model), ""
    with suppress(Unavailable):
        kind = gateway_of(request).answering(context_of(request), task, "").status.kind
    return outputs_of(kind)


def _models(request: Request) -> list[str]:
    names = [DEFAULT_TASK]
    with suppress(Unavailable):
        names = sorted(gateway_of(request).tasks(context_of(request)))
    return [MODEL] if names == [DEFAULT_TASK] else names


async def _readiness(request: Request, content: dict[str, Any], task: str = "") -> Json:
    try:
        await readyz(request, task)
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
async def list_models(request: Request) -> dict[str, list[str]]:
    return {"models": _models(request)}


@router.get("/v2/models/{model}/ready")
@router.get("/v2/models/{model}/versions/{version}/ready", include_in_schema=False)
async def model_ready(request: Request, model: str) -> Json:
    return await _readiness(request, {"name": model}, _task(request, model))


def _tensors(table: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, "datatype": row[0], "shape": row[1]} for name, row in table.items()]


@router.get("/v2/models/{model}")
@router.get("/v2/models/{model}/versions/{version}", include_in_schema=False)
async def model_metadata(request: Request, model: str) -> dict[str, Any]:
    """A model is a task; `coinfer` stands for the only one. A request gives one of two inputs."""
    tensors = {"inputs": _tensors(_INPUTS), "outputs": _tensors(_outputs(request, model))}
    return {"name": model, "versions": [VERSION], "platform": "coinfer", **tensors}


@router.get("/v2/models/{model}/config")
@router.get("/v2/models/{model}/versions/{version}/config", include_in_schema=False)
async def model_config(request: Request, model: str) -> dict[str, Any]:
    """The metadata again, in the form that Triton's tools read."""
    outputs = _outputs(request, model)

    def described(table: dict[str, Any], **more: bool) -> list[dict[str, Any]]:
        return [
            {"name": name, "data_type": f"TYPE_{kind.replace('BYTES', 'STRING')}", "dims": shape}
            | more
            for name, (kind, shape, *_) in table.items()
        ]

    tensors = {"input": described(_INPUTS, optional=True), "output": described(outputs)}
    return {"name": model, "platform": "coinfer", "max_batch_size": 0, **tensors}


@router.post(
    "/v2/models/{model}/infer",
    openapi_extra={"requestBody": {"content": {"application/json": {"example": _EXAMPLE}}}},
)
@router.post("/v2/models/{model}/versions/{version}/infer", include_in_schema=False)
async def infer(request: Request, model: str) -> Response:
    """The collaborative prediction. The request's parameters may name a `rule` and a `snapshot`."""
    task = _task(request, model)
    gateway, context, body = gateway_of(request), context_of(request), await request.body()
    size = len(body) * (MOST_INFLATION if "content-encoding" in request.headers else 1)
    inference, images = await gateway.decoder.parse(
        context, size, lambda: read_inference(body, request.headers, gateway.settings)
    )
    question, snapshot = Question({}, (inference.options.rule,)), inference.options.snapshot
    outputs = wanted_outputs(inference, gateway.answering(context, task, snapshot).status.kind)
    result, _ = await gateway.ask(context, task, snapshot, images, question)
    gateway.metrics.count_decisions(context.task, result)
    if result.probabilities.size <= CHUNK_VALUES:
        return reply(model, inference, outputs, result, context.snapshot)
    return await asyncio.to_thread(reply, model, inference, outputs, result, context.snapshot)
