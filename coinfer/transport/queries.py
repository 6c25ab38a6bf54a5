"""A batch of requests as a query to an aggregator, and their results on the way back."""

from collections.abc import Sequence
from functools import lru_cache

from coinfer.core.answers import Answer
from coinfer.core.arrays import concatenated
from coinfer.core.decisions import Missing
from coinfer.core.predictions import RESULTS
from coinfer.core.results import Respondents, Result, Vote
from coinfer.core.spec import ClientStatus
from coinfer.errors import CoinferError
from coinfer.federation.requests import Question, Results
from coinfer.transport.failures import pack_failure, unpack_failure
from coinfer.transport.messages import pack, unpack
from coinfer.transport.tensors import pack_tensors, unpack_tensors
from coinfer.v1 import aggregator_pb2 as pb


def pack_query(task: str, batch: Sequence[Question]) -> pb.QueryRequest:
    inputs = pack_tensors(concatenated([request.inputs for request in batch]))
    query = pb.QueryRequest(task=task, inputs=inputs, encoder=batch[0].encoder)
    for request in batch:
        query.requests.add(
            images=request.images,
            rules=request.rules,
            explain=request.explain,
            unfitted=request.unfitted,
            uncalibrated=not request.calibrated,
            keep=request.keep,
            sizes=request.sizes,
            user=request.user,
            request_id=request.request_id,
        )
    return query


def pack_result(result: Result | CoinferError, labels: Sequence[str]) -> pb.Result:
    """`labels` are those of the response."""
    if isinstance(result, CoinferError):
        return pb.Result(failure=pack_failure(result))
    votes = [
        pb.Vote(
            client=pack(v.client), outputs=pack_tensors(v.answer.tensors | {"weights": v.weights})
        )
        for v in result.votes
    ]
    return pb.Result(
        rule=result.rule,
        outputs=pack_tensors(result.tensors),
        votes=votes,
        calibration=result.calibration,
        missing=pack(result.missing or None),
        normal=result.normal,
        kind=result.kind,
        labels=() if result.labels is labels else result.labels,
    )


def unpack_results(response: pb.QueryResponse, batch: Sequence[Question]) -> list[Results]:
    """The results of each request of the batch."""
    labels, unpacked = response.labels[:], list[Results]()
    asked = tuple(zip(response.clients, response.model_ids, strict=True))
    for group in response.groups:
        respondents = _respondents(asked, tuple(group.answered))
        whole = [_result(each, labels, len(asked), respondents) for each in group.results]
        if group.requests == 1:
            unpacked.append(whole)
            continue
        rows = slice(0, 0)
        for request in batch[len(unpacked) : len(unpacked) + group.requests]:
            rows = slice(rows.stop, rows.stop + request.images)
            unpacked.append([r.of_images(rows) if isinstance(r, Result) else r for r in whole])
    return unpacked


@lru_cache(maxsize=8)
def _respondents(asked: tuple[tuple[str, str], ...], answered: tuple[int, ...]) -> Respondents:
    """One object for as long as the same clients answer, so that its id is worked out once."""
    return Respondents(tuple(asked[row] for row in answered))


def _result(
    result: pb.Result, labels: list[str], asked: int, respondents: Respondents
) -> Result | CoinferError:
    if result.HasField("failure"):
        return unpack_failure(result.failure)
    return RESULTS[result.kind](
        rule=result.rule,
        labels=result.labels[:] or labels,
        votes=[_vote(vote) for vote in result.votes],
        calibration=result.calibration,  # type: ignore[arg-type]
        missing=Missing(tuple(result.missing.clients), tuple(result.missing.classes)),
        normal=result.normal,
        asked=asked,
        respondents=respondents,
        **unpack_tensors(result.outputs),
    )


def _vote(vote: pb.Vote) -> Vote:
    outputs = unpack_tensors(vote.outputs)
    weights = outputs.pop("weights")
    return Vote(unpack(ClientStatus, vote.client), Answer(**outputs), weights)
