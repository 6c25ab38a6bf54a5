"""From one fan-out to a result for each part of the query."""

from collections.abc import Sequence
from dataclasses import replace

from coinfer.aggregation.store import RuleStore
from coinfer.core.answers import Answer
from coinfer.errors import CoinferError, InvalidInput
from coinfer.transport.channels import MAX_PARTS
from coinfer.transport.tensors import pack, pack_answer
from coinfer.v1.aggregator_pb2 import Failure, Part, QueryResponse, Result, Vote
from coinfer_aggregator.members import Panel


def check_parts(parts: Sequence[Part], images: int) -> Sequence[Part]:
    if len(parts) > MAX_PARTS or not all(part.start < part.stop <= images for part in parts):
        raise InvalidInput(f"send at most {MAX_PARTS} parts, each with start < stop <= {images}")
    return parts or [Part(stop=images)]


def combine_parts(
    panel: Panel,
    answers: Sequence[Answer | None],
    parts: Sequence[Part],
    rules: RuleStore,
    default_rule: str,
) -> QueryResponse:
    """A rule that cannot be used fails its own part, and no other."""
    heard = [(i, a) for i, a in zip(panel.infos, answers, strict=True) if a is not None]
    response = QueryResponse(
        labels=panel.cohort.labels, asked=len(answers), answered=[info.name for info, _ in heard]
    )
    for part in parts:
        rows = slice(part.start, part.stop)
        own = [answer and answer.of_images(rows) for answer in answers]
        try:
            combined = rules.combine(
                part.rule or default_rule, panel.cohort, own, part.explain, part.unfitted
            )
        except CoinferError as error:
            response.results.add(failure=Failure(status=error.status, message=str(error)))
            continue
        result = Result(
            rule=combined.rule,
            probabilities=pack(combined.probabilities),
            familiarity=pack(combined.familiarity),
        )
        if combined.weights is not None:
            result.votes.extend(
                Vote(
                    client=info,
                    answer=pack_answer(replace(answer.of_images(rows), exits=None)),
                    weight=pack(weight),
                )
                for (info, answer), weight in zip(heard, combined.weights, strict=True)
            )
        response.results.append(result)
    return response
