"""The network's encoder, for users who encode at home."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse

from coinfer.core.spec import EncoderSpec
from coinfer.errors import NotFound
from coinfer_gateway import schemas
from coinfer_gateway.gateway import gateway_of

router = APIRouter(tags=["encoder"])
_BYTES = "application/octet-stream"


def _offered(request: Request) -> EncoderSpec:
    if encoder := gateway_of(request).aggregators.network().encoder:
        return encoder
    raise NotFound("the network has no encoder; its operator gives the aggregator --encoder")


@router.get("/v1/encoder")
async def encoder(request: Request) -> schemas.Encoder:
    """The encoder whose features `encoder=DIGEST` takes in place of images."""
    offered, network = _offered(request), gateway_of(request).aggregators.network()
    return schemas.Encoder(**vars(offered), clients=network.feature_clients)


@router.get(
    "/v1/encoder/{digest}/{file}",
    response_class=Response,
    responses={200: {"content": {_BYTES: {"schema": schemas.BINARY}}}},
)
async def encoder_file(request: Request, digest: str, file: str) -> Response:
    """`encoder.json`, whose SHA-256 is the digest, or a file of it that a CPU needs."""
    if (offered := _offered(request)).digest != digest:
        raise NotFound("that is not the network's encoder now; see /v1/encoder")
    path = (await gateway_of(request).encoder.get(offered)).folder.file(file)
    if not path.is_file():
        raise NotFound(f"{file} is for a GPU, and this gateway has none; take the other graph")
    return FileResponse(path, media_type=_BYTES)
