"""The clients and the rules."""

from fastapi import APIRouter, Request, Response

from coinfer.transport.statuses import STATE_NAMES, unpack_client
from coinfer.v1.common_pb2 import ClientInfo
from coinfer_gateway import schemas
from coinfer_gateway.gateway import gateway_of

router = APIRouter(tags=["network"])
_BYTES = "application/octet-stream"
_RULE_FILE = {"content": {_BYTES: {"schema": schemas.BINARY}}}


@router.get("/v1/clients")
async def clients(request: Request) -> schemas.Clients:
    """Every member, with its state and its classes."""
    network = gateway_of(request).aggregators.best().network
    return schemas.Clients(clients=list(map(_client, network.clients)), quorum=network.quorum)


@router.get("/v1/rules")
async def rules(request: Request) -> schemas.Rules:
    """The rules, and which can be used now."""
    network = gateway_of(request).aggregators.best().network
    return schemas.Rules(
        rules=[
            schemas.Rule(name=rule.name, available=rule.available, reason=rule.reason)
            for rule in network.rules
        ],
        default=network.default_rule,
    )


@router.put("/v1/rules/learned", openapi_extra={"requestBody": _RULE_FILE})
async def install_rule(request: Request) -> dict[str, int]:
    """Install a rule that `coinfer fit` made, on every aggregator."""
    gateway = gateway_of(request)
    gateway.require("rules")
    return {"aggregators": await gateway.aggregators.install_rule(await request.body())}


@router.get("/v1/rules/learned", response_class=Response, responses={200: _RULE_FILE})
async def fetch_rule(request: Request) -> Response:
    """The installed rule, with the answers that it was fitted on."""
    gateway = gateway_of(request)
    gateway.require("rules")
    return Response(await gateway.aggregators.fetch_rule(), media_type=_BYTES)


def _client(info: ClientInfo) -> schemas.Client:
    model, spec = info.model, unpack_client(info).model
    scored = model.HasField("held_out_accuracy")
    return schemas.Client(
        name=info.name,
        state=STATE_NAMES[info.state],
        progress=round(info.progress, 3),
        recipe=info.recipe,
        labels=list(model.labels),
        counts=list(model.counts),
        network=model.network,
        input_size=model.input_size,
        model_id=model.model_id,
        score=spec.score if spec else None,
        scale=schemas.Scale(**vars(spec.scale)) if spec else None,
        held_out_accuracy=round(model.held_out_accuracy, 4) if scored else None,
        warnings=list(model.warnings),
    )
