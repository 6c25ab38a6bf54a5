"""Question the network about images."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, BeforeValidator, Field, StrictInt, StrictStr, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from coinfer.core.kinds import ANOMALY
from coinfer.core.labels import LabelSpace
from coinfer.core.predictions import locate_drivers, predictions_of
from coinfer.core.results import Result, Vote
from coinfer.core.spec import EncoderSpec
from coinfer.errors import CoinferError, InvalidInput
from coinfer.federation.requests import Question
from coinfer.strategies import AUTO
from coinfer_gateway import schemas
from coinfer_gateway.cases import Cases, Driven
from coinfer_gateway.context import context_of
from coinfer_gateway.gateway import SnapshotName, TaskName, gateway_of
from coinfer_gateway.responses import json_response, row_chunks
from coinfer_gateway.routes.network import describe
from coinfer_gateway.uploads import Fields, Upload, read_body

router = APIRouter(tags=["predict"])
_PREDICT = "/v1/predict"
_ONLY_A_TASK = re.compile(rb"(?:task=([\w.-]*))?")
_NO_LABELS = LabelSpace(())
_MAP_VALUES = 2000
"""Of a usual heat map."""
_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
"""A form gives a field that comes once as text."""
_Options = TypeVar("_Options", bound=BaseModel)
_Encoder = Annotated[
    str,
    Query(description="The digest at /v1/encoder: each file then holds an image's features."),
]
_Keep = Annotated[
    list[Literal["answers", "features", "pixels"]] | None,
    Query(description="With `calibrated=false`, for an admin: what to hold for a calibration."),
]


class _PredictOptions(BaseModel):
    task: str = ""
    snapshot: str = ""
    rule: str = ""
    top_k: int | None = Field(None, ge=1)
    explain: bool = False
    heatmap: bool = False
    cases: Annotated[list[StrictStr | StrictInt] | None, _ONE_OR_MORE] = None
    case_sizes: Annotated[list[Annotated[int, Field(ge=1)]], _ONE_OR_MORE] = []


class _CompareOptions(BaseModel):
    task: str = ""
    snapshot: str = ""
    rule: Annotated[list[str], _ONE_OR_MORE] = []
    answers: bool = False


async def _read(request: Request) -> tuple[list[Upload], Fields]:
    gateway, body = gateway_of(request), await request.body()
    kind, most = request.headers.get("content-type", ""), gateway.settings.max_images
    return await gateway.decoder.parse(
        context_of(request), len(body), lambda: read_body(body, kind, most)
    )


def _options(model: type[_Options], fields: Fields, **in_url: Any) -> _Options:
    """Options may stand in the URL, or beside the images in a form or a JSON body."""
    try:
        in_body = model.model_validate({k: v for k, v in fields.items() if v not in (None, "")})
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"{first['loc'][0]}: {first['msg']}; see /docs") from error
    for name, value in in_url.items():
        if value and name in in_body.model_fields_set and value != getattr(in_body, name):
            raise InvalidInput(f"the URL and the body differ in `{name}`; give it once")
    return in_body.model_copy(update={name: value for name, value in in_url.items() if value})


@router.post(_PREDICT, response_model=schemas.Predictions, openapi_extra=schemas.IMAGES_BODY)
async def predict(
    request: Request,
    task: TaskName = "",
    snapshot: SnapshotName = "",
    rule: Annotated[str, Query(description="By default the aggregator's.")] = "",
    top_k: Annotated[int | None, Query(ge=1, description="Only the likeliest classes.")] = None,
    explain: Annotated[bool, Query(description="Add each client's vote.")] = False,
    heatmap: Annotated[
        bool, Query(description="Add where each image's answer comes from.")
    ] = False,
    encoder: _Encoder = "",
) -> Response:
    """The collaborative prediction for each image, and with `cases` in the body for each case."""
    gateway, context, cases = gateway_of(request), context_of(request), None
    if "cases" in request.query_params:
        raise InvalidInput("give `cases` in the body, as proxies log a URL")
    uploads, fields = await _read(request)
    if fields:
        given = _options(
            _PredictOptions,
            fields,
            task=task,
            snapshot=snapshot,
            rule=rule,
            top_k=top_k,
            explain=explain,
            heatmap=heatmap,
        )
        task, snapshot = given.task, given.snapshot
        rule, top_k, explain, heatmap = given.rule, given.top_k, given.explain, given.heatmap
        if given.cases is not None or given.case_sizes:
            cases = Cases(list(map(str, given.cases or ())), given.case_sizes)
            cases.check(len(uploads))
    if explain:
        context.require("votes")
    asking = Question({}, (rule,), explain=explain, encoder=encoder)
    result, _ = await gateway.ask(context, task, snapshot, uploads, asking, cases, heatmap)
    gateway.metrics.count_decisions(context.task, result)
    values_each = len(result.labels) + 10 * len(result.votes) + _MAP_VALUES * heatmap
    space = LabelSpace(result.labels) if result.votes else _NO_LABELS

    def of_uploads(rows: slice) -> list[dict[str, Any]]:
        predictions = _predictions(result, rows, top_k, space)
        if context.uploads:
            _located(predictions, context.uploads, rows, image=False, heatmap=heatmap)
        for prediction, case in zip(predictions, cases.ids[rows] if cases else (), strict=False):
            prediction["case"] = case
        return predictions

    def of_cases(driven: Driven) -> dict[str, Any]:
        predictions = _predictions(driven.merged.result, slice(None), top_k, space)
        _located(predictions, driven, slice(None), image=True, heatmap=heatmap)
        pairs = zip(driven.layout.members, predictions, strict=True)
        return {case: prediction | {"case": case} for case, prediction in pairs}

    reply: dict[str, Any] = {
        "predictions": map(of_uploads, row_chunks(len(uploads), values_each)),
        "task": context.task,
        "snapshot": context.snapshot,
        "rule": result.rule,
        "asked": result.asked,
        "answered": result.answered,
        "calibration": result.calibration,
        "cohort_id": result.respondents.cohort_id,
        **result.missing.to_json(),
    }
    if context.cases:
        work = partial(of_cases, context.cases)
        answers = await gateway.decoder.parse(context, len(uploads) * values_each, work)
        reply |= {"cases": answers, "normal": result.normal}
    return json_response(reply, len(uploads) * values_each)


class Shortcut:
    """Calls `predict` directly for a request with no option but a task, which needs no checks.

    FastAPI's routing and parameter handling would take as long as all the rest of such a request.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._route = router.routes[0]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != _PREDICT or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        if not (plain := _ONLY_A_TASK.fullmatch(scope["query_string"])):
            return await self._app(scope, receive, send)
        scope["route"] = self._route
        response = await predict(Request(scope, receive), (plain[1] or b"").decode())
        await response(scope, receive, send)


@router.post("/v1/compare", response_model=schemas.Comparison, openapi_extra=schemas.IMAGES_BODY)
async def compare(
    request: Request,
    task: TaskName = "",
    snapshot: SnapshotName = "",
    rule: Annotated[list[str] | None, Query(description="By default all rules.")] = None,
    answers: Annotated[bool, Query(description="Add each client's whole answer.")] = False,
    details: Annotated[bool, Query(description="Add the first rule's whole result.")] = False,
    calibrated: Annotated[bool, Query(description="False applies no calibration.")] = True,
    keep: _Keep = None,
    encoder: _Encoder = "",
) -> Response:
    """The label that each rule gives each image, from one round of answers."""
    gateway, context = gateway_of(request), context_of(request)
    uploads, fields = await _read(request)
    given = _options(
        _CompareOptions, fields, task=task, snapshot=snapshot, rule=rule, answers=answers
    )
    if given.answers:
        context.require("votes")
    status = gateway.answering(context, given.task, given.snapshot).status
    rules = tuple(dict.fromkeys(given.rule or (each.name for each in status.rules)))
    # `auto` never fails, so it is what carries the votes and the counts.
    asking = Question(
        {}, (AUTO.name, *rules), explain=given.answers, calibrated=calibrated, encoder=encoder
    )
    # `coinfer up` calibrates without the gateway's --allow-rules, and holding changes no answer.
    if keep and not calibrated and context.user and context.user.may("rules"):
        asking.keep = tuple(sorted(set(keep)))
    lead, results = await gateway.ask(context, context.task, context.snapshot, uploads, asking)
    reply: dict[str, Any] = {
        "task": context.task,
        "snapshot": context.snapshot,
        "rules": dict(zip(rules, map(_winners, results), strict=True)),
        "asked": lead.asked,
        "answered": lead.answered,
        "cohort_id": lead.respondents.cohort_id,
        **lead.missing.to_json(),
    }
    if given.answers:
        space = LabelSpace(lead.labels)
        reply["answers"] = [_whole_answer(vote, space, status.encoder) for vote in lead.votes]
    if details and isinstance(results[0], Result):
        reply["details"] = _details(results[0])
        if context.uploads:
            reply["details"]["receipts"] = context.uploads.receipts()
    scores = sum(vote.answer.probabilities.size for vote in lead.votes)
    return json_response(reply, lead.probabilities.size * (len(rules) + details) + scores)


def _predictions(
    result: Result, rows: slice, top_k: int | None, space: LabelSpace
) -> list[dict[str, Any]]:
    predictions = predictions_of(result, rows, top_k)
    # A bank gives distances, and only the network's threshold makes a label of those.
    silent = dict.fromkeys(("label", "confidence") if result.kind == ANOMALY else ())
    for vote in result.votes:
        for prediction, own in zip(predictions, _votes(vote, rows, space), strict=True):
            prediction.setdefault("votes", []).append(own | silent)
    return predictions


def _located(
    predictions: list[dict[str, Any]], driven: Driven, rows: slice, image: bool, heatmap: bool
) -> list[dict[str, Any]]:
    def locate(row: int, finding: str | None) -> dict[str, Any]:
        return driven.origin(row, image, heatmap and finding is None)

    locate_drivers(predictions, driven.merged, rows, locate)
    return predictions


def _votes(vote: Vote, rows: slice, space: LabelSpace) -> Iterator[dict[str, Any]]:
    assert vote.client.model
    name, labels, answer = vote.client.name, vote.client.model.labels, vote.answer
    chosen = space.spelt([labels[column] for column in answer.probabilities[rows].argmax(1)])
    for label, confidence, weight in zip(
        chosen, answer.confidence[rows], vote.weights[rows], strict=True
    ):
        yield {"name": name, "label": label, "confidence": confidence, "weight": weight}


def _winners(result: Result | CoinferError) -> dict[str, Any]:
    if isinstance(result, CoinferError):
        return {"error": str(result)}
    chunks = map(result.label_names, row_chunks(*result.probabilities.shape))
    return {"rule": result.rule, "labels": chunks}


def _details(result: Result) -> dict[str, Any]:
    return {
        "kind": result.kind,
        "classes": result.labels,
        "probabilities": result.probabilities,
        "familiarity": result.familiarity,
        "candidates": map(result.candidate_names, row_chunks(*result.probabilities.shape)),
        "decisions": result.decision_names(),
        "calibration": result.calibration,
        "flagged": result.flagged(),
        **{name: result.tensors.get(name) for name in ("findings", "anomaly", "heat")},
        "normal": result.normal,
        "appearance": result.appearance,
        "misfit": result.misfit,
        "receipts": None if result.receipts is None else [bytes(r).hex() for r in result.receipts],
    }


def _whole_answer(vote: Vote, space: LabelSpace, encoder: EncoderSpec | None) -> dict[str, Any]:
    arrays = ("probabilities", "confidence", "evidence", "scores")
    described = vars(describe(vote.client, space, encoder))
    return described | {name: getattr(vote.answer, name) for name in arrays}
