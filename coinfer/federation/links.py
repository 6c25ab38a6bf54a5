"""How the federation reaches a client, whatever carries the query."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from coinfer.core.answers import Answer, concatenate, fault
from coinfer.core.arrays import ModelInput
from coinfer.core.origins import NO_ORIGINS, Origins
from coinfer.core.spec import ModelSpec
from coinfer.errors import InvalidInput

_TASK_BYTES = 2**20
_TASKS_AHEAD = 2
_ARRAYS = {"probabilities": 1, "evidence": 2, "summand": 3}


@dataclass(frozen=True, slots=True)
class Reply:
    answer: Answer
    busy_seconds: float | None = None
    """Time in the client's model, if it says."""


class Link(Protocol):
    async def predict(
        self,
        inputs: ModelInput,
        model_id: str,
        images_after: int = 0,
        origins: Origins = NO_ORIGINS,
    ) -> Reply:
        """The client's unchecked answer, or a `CoinferError`. The caller cancels a late one.

        `images_after` are those of the same query that are still to come.
        """


class BadAnswer(InvalidInput):
    """Its message is one word, from `coinfer.core.answers.fault`."""


def answer_bytes(model: ModelSpec) -> int:
    """Of one image's answer."""
    return 4 * (len(model.labels) * _ARRAYS[model.score] + 1)


async def ask(
    link: Link, model: ModelSpec, inputs: ModelInput, origins: Origins = NO_ORIGINS
) -> Reply:
    """A valid answer, or a `CoinferError`.

    A large query goes as tasks of about a megabyte, a few at a time. So other queries pass between
    them, no process holds its event loop for long, and a cancelled query costs little more.
    """
    step = max(1, _TASK_BYTES // max(inputs[0].nbytes, answer_bytes(model)))

    async def task(start: int) -> Reply:
        some = inputs[start : start + step]
        askers = origins if len(inputs) <= step else origins.of_images(start, start + step)
        reply = await link.predict(some, model.model_id, len(inputs) - start - len(some), askers)
        if reason := fault(reply.answer, len(some), len(model.labels)):
            raise BadAnswer(reason)
        if (reply.answer.scores is None) == (model.score == "summand" and inputs.ndim == 2):
            raise BadAnswer("shape")
        return reply

    # The first goes alone, as a client whose cap does not fit the query refuses that one.
    first = await task(0)
    if len(inputs) <= step:
        return first
    replies = [first, *await _pipelined(task, range(step, len(inputs), step))]
    if len({(r.answer.evidence is None, r.answer.exits is None) for r in replies}) > 1:
        raise BadAnswer("shape")
    busy = None if first.busy_seconds is None else sum(r.busy_seconds or 0 for r in replies)
    return Reply(concatenate([reply.answer for reply in replies]), busy)


async def _pipelined(task: Callable[[int], Awaitable[Reply]], starts: range) -> list[Reply]:
    replies: dict[int, Reply] = {}
    due = iter(starts)

    async def work() -> None:
        for start in due:
            replies[start] = await task(start)

    workers = [asyncio.create_task(work()) for _ in range(_TASKS_AHEAD)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [replies[start] for start in starts]
