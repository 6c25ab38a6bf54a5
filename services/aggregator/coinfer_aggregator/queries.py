"""From one fan-out to a result for each part of the query."""

from collections.abc import Sequence

from coinfer.aggregation.familiarity import familiarity
from coinfer.core.answers import Answer
from coinfer.errors import CoinferError, InvalidInput
from coinfer.transport.channels import MAX_PARTS
from coinfer.transport.tensors import pack, pack_answer
from coinfer.v1.aggregator_pb2 import Failure, Part, QueryResponse, Result, Vote
from coinfer_aggregator.members import Panel
from coinfer_aggregator.rulebook import Rulebook


def check_parts(parts: Sequence[Part], images: int) -> Sequence[Part]:
    if len(parts) > MAX_PARTS or not all(part.start < part.stop <= images for part in parts):
        raise InvalidInput(f"send at most {MAX_PARTS} parts, each with start < stop <= {images}")
    return parts or [Part(stop=images)]


def combine_parts(
    panel: Panel,
    answers: Sequence[Answer | None],
    parts: Sequence[Part],
    rulebook: Rulebook,
    default_rule: str,
) -> QueryResponse:
    """A rule that cannot be used fails its own part, and no other."""
    votes = panel.label_space.votes(answers)
    response = QueryResponse(
        labels=votes.labels, asked=len(answers), answered=[voter.name for voter in votes.voters]
    )
    heard = [(i, a) for i, a in zip(panel.infos, answers, strict=True) if a is not None]
    for part in parts:
        rows = slice(part.start, part.stop)
        own = votes.of_images(rows)
        try:
            combined = rulebook.combine(part.rule or default_rule, own)
        except CoinferError as error:
            response.results.add(failure=Failure(status=error.status, message=str(error)))
            continue
        result = Result(
            rule=combined.rule,
            probabilities=pack(combined.probabilities),
            familiarity=pack(familiarity(own)),
        )
        if part.explain:
            result.votes.extend(
                Vote(client=info, answer=pack_answer(_rows_of(answer, rows)), weight=pack(weight))
                for (info, answer), weight in zip(heard, combined.weights, strict=True)
            )
        response.results.append(result)
    return response


def _rows_of(answer: Answer, rows: slice) -> Answer:
    evidence = None if answer.evidence is None else answer.evidence[rows]
    return Answer(answer.probabilities[rows], answer.confidence[rows], evidence)
