"""From a query's parts to the requests in it, and from the answers to a result for each part."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from coinfer.core.arrays import Pixels
from coinfer.core.decisions import Missing
from coinfer.decisions.appearance import appearance
from coinfer.errors import CoinferError, InvalidInput
from coinfer.federation.fanout import Answers
from coinfer.federation.membership import ReadyClients
from coinfer.strategies import Combined
from coinfer.tasks.rule_store import RuleStore
from coinfer.transport.channels import MAX_PARTS
from coinfer.transport.decisions import fill_decisions, pack_missing
from coinfer.transport.status import pack_failure
from coinfer.transport.statuses import pack_client
from coinfer.transport.tensors import pack, pack_answer
from coinfer.v1.aggregator_pb2 import Part, QueryResponse, Result, Vote

_COPIES = 3
"""Of what is sent back: the array, the message and its bytes."""


def check_parts(parts: Sequence[Part], images: int) -> Sequence[Part]:
    if len(parts) > MAX_PARTS or not all(part.start < part.stop <= images for part in parts):
        raise InvalidInput(f"send at most {MAX_PARTS} parts, each with start < stop <= {images}")
    return list(parts) or [Part(stop=images)]


def runs_of(parts: Sequence[Part]) -> list[range]:
    """The users' requests. Parts that overlap belong to one."""
    runs: list[range] = []
    for start, stop in sorted((part.start, part.stop) for part in parts):
        if runs and start < runs[-1].stop:
            runs[-1] = range(runs[-1].start, max(stop, runs[-1].stop))
        else:
            runs.append(range(start, stop))
    return runs


def bytes_needed(ready: ReadyClients, parts: Sequence[Part], images: int) -> int:
    """For the clients' answers and the results."""
    result = 4 * len(ready.cohort.labels)
    sent = sum((p.stop - p.start) * (result + p.explain * ready.answer_bytes) for p in parts)
    return images * ready.answer_bytes + _COPIES * sent


def combine_parts(
    ready: ReadyClients,
    runs: Sequence[Answers],
    parts: Sequence[Part],
    rules: RuleStore,
    default_rule: str,
    pixels: Pixels | None = None,
    local: bool = False,
) -> QueryResponse:
    """A rule that cannot be used, or a run that lacks its quorum, fails its own parts alone.

    `local` says that the query had features alone, and so passed some ready clients over.
    """
    names = [status.name for status in ready.statuses]
    answered = sorted({row for run in runs for row, each in enumerate(run.answers) if each})
    response = QueryResponse(
        labels=ready.cohort.labels, asked=len(names), answered=[names[row] for row in answered]
    )
    response.model_ids.extend(ready.models[row].model_id for row in answered)
    results = [response.results.add() for _ in parts]
    missing: dict[Missing, int] = {}
    for run in runs:
        declined = [names[row] for row in answered if not run.answers[row]]
        for group in _like_neighbours(parts, run.rows):
            first, last = parts[group[0]], parts[group[-1]]
            rows = slice(first.start - run.rows.start, last.stop - run.rows.start)
            whole = rows == slice(0, len(run.rows))
            answers = run.answers if whole else [a and a.of_images(rows) for a in run.answers]
            looks = None if pixels is None else partial(appearance, pixels[first.start : last.stop])
            try:
                if run.error:
                    raise run.error
                combined = rules.combine(
                    first.rule or default_rule,
                    ready.cohort,
                    answers,
                    explain=first.explain,
                    unfitted=first.unfitted,
                    calibrated=not first.uncalibrated,
                    appearance=looks,
                    local=local,
                )
            except CoinferError as error:
                for position in group:
                    results[position].failure.CopyFrom(pack_failure(error))
                continue
            for position in group:
                own = slice(parts[position].start - first.start, parts[position].stop - first.start)
                _fill(results[position], combined, own)
                results[position].declined.extend(declined)
                if combined.missing:
                    results[position].missing = missing.setdefault(combined.missing, len(missing))
            if first.uncalibrated and looks:
                results[group[0]].appearance.CopyFrom(pack(looks()))
            if combined.weights is not None:
                heard = [(s, a) for s, a in zip(ready.statuses, answers, strict=True) if a]
                results[group[0]].votes.extend(
                    Vote(
                        client=pack_client(status),
                        answer=pack_answer(replace(answer, exits=None)),
                        weight=pack(weight),
                    )
                    for (status, answer), weight in zip(heard, combined.weights, strict=True)
                )
    response.missing.extend(map(pack_missing, missing))
    return response


def _fill(result: Result, combined: Combined, rows: slice) -> None:
    result.rule = combined.rule
    result.probabilities.CopyFrom(pack(combined.probabilities[rows]))
    result.familiarity.CopyFrom(pack(combined.familiarity[rows]))
    if combined.calibration != "none":
        decisions = combined.decisions and combined.decisions.of_images(rows)
        fill_decisions(result, combined.calibration, decisions)


def _like_neighbours(parts: Sequence[Part], rows: range) -> Iterator[list[int]]:
    """The positions of parts within `rows` that one pass of a rule can serve."""
    groups: dict[tuple[str, bool, int], list[int]] = {}
    for position, part in enumerate(parts):
        if part.start not in rows:
            continue
        alone = part.explain or part.uncalibrated
        group = [] if alone else groups.pop((part.rule, part.unfitted, part.start), [])
        group.append(position)
        if alone or groups.setdefault((part.rule, part.unfitted, part.stop), group) is not group:
            yield group
    yield from groups.values()
