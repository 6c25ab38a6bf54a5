"""A task's encoder, for users who encode at home."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse

from coinfer.core.spec import EncoderSpec
from coinfer.core.tasks import TaskStatus
from coinfer.errors import NotFound
from coinfer_gateway import schemas
from coinfer_gateway.context import context_of
from coinfer_gateway.gateway import SnapshotName, TaskName, answering, gateway_of

router = APIRouter(tags=["encoder"])
_BYTES = "application/octet-stream"


def _offered(task: TaskStatus) -> EncoderSpec:
    if task.encoder:
        return task.encoder
    raise NotFound("the task has no encoder; its operator gives the aggregator --encoder")


@router.get("/v1/encoder")
async def encoder(
    request: Request, task: TaskName = "", snapshot: SnapshotName = ""
) -> schemas.Encoder:
    """The encoder whose features `encoder=DIGEST` takes in place of images."""
    status = answering(request, task, snapshot).status
    return schemas.Encoder(
        **{k: v for k, v in vars(_offered(status)).items() if k in schemas.Encoder.model_fields},
        clients=status.feature_clients,
        snapshot=context_of(request).snapshot,
    )


@router.get(
    "/v1/encoder/{digest}/{file}",
    response_class=Response,
    responses={200: {"content": {_BYTES: {"schema": schemas.BINARY}}}},
)
async def encoder_file(
    request: Request, digest: str, file: str, task: TaskName = "", snapshot: SnapshotName = ""
) -> Response:
    """`encoder.json`, whose SHA-256 is the digest, or a file of it that a CPU needs."""
    if _offered(status := answering(request, task, snapshot).status).digest != digest:
        raise NotFound("that is not the task's encoder now; see /v1/encoder")
    path = (await gateway_of(request).encoders.get(status)).folder.file(file)
    if not path.is_file():
        raise NotFound(f"{file} is for a GPU, and this gateway has none; take the other graph")
    return FileResponse(path, media_type=_BYTES)
