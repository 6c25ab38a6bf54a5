"""Keeping what is installed alike on every aggregator, as they need not share a folder."""

import asyncio
import logging

from coinfer.core.storage import digest_bytes
from coinfer.core.tasks import Artifact
from coinfer.errors import CoinferError
from coinfer.transport.aggregators import Aggregators, TaskReplicas
from coinfer.transport.callers import on_behalf_of
from coinfer_gateway.context import RequestContext

log = logging.getLogger(__name__)

_LOOK_SECONDS, _RETRY_SECONDS = 0.25, 5.0


async def install(
    task: TaskReplicas, kind: str, name: str, content: bytes | None, context: RequestContext
) -> dict[str, int]:
    """Put an artifact on each aggregator that is there now, or for None remove it."""
    assert context.user
    digest = "" if content is None else await asyncio.to_thread(digest_bytes, content)
    headers = on_behalf_of(context.user.name, context.request_id)
    artifact, links = Artifact(kind, name, digest), {r.link.address: r.link for r in task.all}
    puts = [
        link.put(task.status.name, artifact, content or b"", headers) for link in links.values()
    ]
    # A caller who hangs up must not leave them different.
    await asyncio.shield(asyncio.gather(*puts))
    return {"aggregators": len(links)}


async def keep_alike(aggregators: Aggregators) -> None:
    """Tell each aggregator that was down, or is new, from which other to fetch what it lacks."""
    complaint = ""
    while True:
        puts = [
            replica.link.put(name, artifact, b"", replica=holder.address)
            for name, task in aggregators.tasks.items()
            for replica in task.all
            for artifact, holder in replica.lacks
        ]
        errors = list(filter(None, await asyncio.gather(*puts, return_exceptions=True)))
        for error in errors:
            if not isinstance(error, CoinferError):
                raise error
        if errors and str(errors[0]) != complaint:
            log.warning(
                "an aggregator cannot catch up with another, and is asked last: %s", errors[0]
            )
        complaint = str(errors[0]) if errors else ""
        await asyncio.sleep(_RETRY_SECONDS if errors else _LOOK_SECONDS)
