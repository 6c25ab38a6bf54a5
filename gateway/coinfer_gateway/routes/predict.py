"""Asking the network about images."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from coinfer.errors import CoinferError
from coinfer.transport.statuses import unpack_model
from coinfer.transport.tensors import unpack_answer, unpack_floats
from coinfer.v1.aggregator_pb2 import Vote
from coinfer_gateway import schemas
from coinfer_gateway.batching import Outcome
from coinfer_gateway.gateway import gateway_of
from coinfer_gateway.responses import Json
from coinfer_gateway.uploads import read_uploads

router = APIRouter(tags=["predict"])
_PREDICT = "/v1/predict"


@router.post(_PREDICT, response_model=schemas.Predictions, openapi_extra=schemas.IMAGES_BODY)
async def predict(
    request: Request,
    rule: Annotated[str, Query(description="By default the aggregator's.")] = "",
    top_k: Annotated[int | None, Query(ge=1, description="Only the likeliest classes.")] = None,
    explain: Annotated[bool, Query(description="Add each client's vote.")] = False,
) -> Json:
    """The collaborative prediction for each image."""
    gateway = gateway_of(request)
    if explain:
        gateway.require("votes")
    uploads = await read_uploads(request, gateway.settings.max_images)
    with gateway.admitted(len(uploads)):
        pixels = await gateway.decoder.decode(uploads, gateway.input_size(rule))
        outcome = await gateway.batcher.ask(pixels, rule, explain)
    return Json(
        {
            "predictions": _predictions(outcome, top_k),
            "rule": outcome.rule,
            "asked": outcome.asked,
            "answered": outcome.answered,
        }
    )


class Shortcut:
    """Calls `predict` directly for a request with no options, which has nothing to validate.

    FastAPI's routing and parameter handling would take as long as all the rest of such a request.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._route = router.routes[0]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != _PREDICT or scope["method"] != "POST" or scope["query_string"]:
            return await self._app(scope, receive, send)
        scope["route"] = self._route
        response = await predict(Request(scope, receive))
        await response(scope, receive, send)


@router.post("/v1/compare", response_model=schemas.Comparison, openapi_extra=schemas.IMAGES_BODY)
async def compare(
    request: Request,
    rule: Annotated[list[str] | None, Query(description="By default all rules.")] = None,
    answers: Annotated[bool, Query(description="Add each client's whole answer.")] = False,
) -> Json:
    """The label that each rule gives each image, from one round of answers."""
    gateway = gateway_of(request)
    if answers:
        gateway.require("votes")
    uploads = await read_uploads(request, gateway.settings.max_images)
    rules = tuple(dict.fromkeys(rule or gateway.aggregators.best().rule_names))
    with gateway.admitted(len(uploads)):
        pixels = await gateway.decoder.decode(uploads, gateway.input_size(*rules))
        # The average never fails, so it is what carries the votes and the counts.
        lead, *outcomes = await gateway.batcher.compare(pixels, ("average", *rules), answers)
    if isinstance(lead, CoinferError):
        raise lead
    reply: dict[str, Any] = {
        "rules": dict(zip(rules, map(_winners, outcomes), strict=True)),
        "asked": lead.asked,
        "answered": lead.answered,
    }
    if answers:
        reply["answers"] = [_whole_answer(vote) for vote in lead.votes]
    return Json(reply)


def _predictions(outcome: Outcome, top_k: int | None) -> list[dict[str, Any]]:
    labels = outcome.labels
    orders = (-outcome.probabilities).argsort(1, kind="stable")[
        :, : min(top_k or len(labels), len(labels))
    ]
    predictions: list[dict[str, Any]] = [
        {
            "label": labels[order[0]],
            "probability": row[order[0]],
            "probabilities": {labels[column]: row[column] for column in order},
            "familiarity": familiarity,
        }
        for order, row, familiarity in zip(
            orders.tolist(), outcome.probabilities, outcome.familiarity, strict=True
        )
    ]
    for vote in outcome.votes:
        answer, weights = unpack_answer(vote.answer), unpack_floats(vote.weight)
        for row, prediction in enumerate(predictions):
            prediction.setdefault("votes", []).append(
                {
                    "name": vote.client.name,
                    "label": vote.client.model.labels[int(answer.probabilities[row].argmax())],
                    "confidence": answer.confidence[row],
                    "weight": weights[row],
                }
            )
    return predictions


def _winners(outcome: Outcome | CoinferError) -> dict[str, Any]:
    if isinstance(outcome, CoinferError):
        return {"error": str(outcome)}
    labels = [outcome.labels[column] for column in outcome.probabilities.argmax(1)]
    return {"rule": outcome.rule, "labels": labels}


def _whole_answer(vote: Vote) -> dict[str, Any]:
    answer, model = unpack_answer(vote.answer), unpack_model(vote.client.model, vote.client.recipe)
    return {
        "name": vote.client.name,
        "recipe": vote.client.recipe,
        "model_id": model.model_id,
        "labels": list(model.labels),
        "counts": list(model.counts),
        "score": model.score,
        "scale": vars(model.scale),
        "probabilities": answer.probabilities,
        "confidence": answer.confidence,
        "evidence": answer.evidence,
    }
