"""How the federation reaches a client, whatever carries the query."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from coinfer.core.arrays import Tensors, bytes_in, concatenated, images_in, rows_of
from coinfer.core.origins import NO_ORIGINS, Origins
from coinfer.core.spec import ModelSpec
from coinfer.errors import DeadlineExceeded, InvalidInput
from coinfer.strategies import strategy_of

_JOB_BYTES = 2**20
_JOBS_AHEAD = 2


class Reply(NamedTuple):
    outputs: Tensors
    busy_seconds: float = 0.0
    """Time in the client's model, by its own word."""


class Link(Protocol):
    async def predict(
        self, inputs: Tensors, model_id: str, images_after: int, origins: Origins
    ) -> Reply:
        """The client's unchecked reply, or a `CoinferError`. The caller cancels a late one.

        `images_after` are those of the same query that are still to come.
        """


class SiteLink(Link, Protocol):
    async def order(self, kind: str, content: bytes) -> bytes:
        """A site's reply to an order for a snapshot."""


class Impatient(NamedTuple):
    """A link on which each job has so many seconds."""

    link: Link
    seconds: float

    async def predict(
        self, inputs: Tensors, model_id: str, images_after: int, origins: Origins
    ) -> Reply:
        try:
            async with asyncio.timeout(self.seconds):
                return await self.link.predict(inputs, model_id, images_after, origins)
        except TimeoutError:
            raise DeadlineExceeded("it took too long") from None


class BadReply(InvalidInput):
    """Its message is one word, from `Strategy.fault`."""


async def ask(
    link: Link,
    model: ModelSpec,
    inputs: Tensors,
    origins: Origins = NO_ORIGINS,
    most_images: int = 2**31,
) -> Reply:
    """A valid reply, or a `CoinferError`.

    A large query goes as jobs of about a megabyte, a few at a time. So other queries pass between
    them, no process holds its event loop for long, and a cancelled query costs little more.
    """
    strategy, images = strategy_of(model), images_in(inputs)
    step = 1
    if images > 1:
        step = max(1, _JOB_BYTES // max(bytes_in(inputs) // images, strategy.reply_bytes(model)))
        step = min(step, most_images)

    async def job(start: int) -> Reply:
        some, askers, stop = inputs, origins, min(start + step, images)
        if images > step:
            some, askers = rows_of(inputs, slice(start, stop)), origins.of_images(start, stop)
        reply = await link.predict(some, model.model_id, images - stop, askers)
        if reason := strategy.fault(reply.outputs, some, model):
            raise BadReply(reason)
        return reply

    # The first goes alone, as a client whose cap does not fit the query refuses that one.
    first = await job(0)
    if images <= step:
        return first
    replies = [first, *await _pipelined(job, range(step, images, step))]
    if any(reply.outputs.keys() != first.outputs.keys() for reply in replies):
        raise BadReply("shape")
    outputs = concatenated([reply.outputs for reply in replies])
    return Reply(outputs, sum(reply.busy_seconds for reply in replies))


async def _pipelined(job: Callable[[int], Awaitable[Reply]], starts: range) -> list[Reply]:
    replies: dict[int, Reply] = {}
    due = iter(starts)

    async def work() -> None:
        for start in due:
            replies[start] = await job(start)

    workers = [asyncio.create_task(work()) for _ in range(_JOBS_AHEAD)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [replies[start] for start in starts]
