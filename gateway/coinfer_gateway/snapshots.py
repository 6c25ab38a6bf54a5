"""Snapshots as a gateway sees them: describing one, and changing it on every aggregator."""

import asyncio
import json
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from coinfer.core.task_names import frozen_name
from coinfer.core.tasks import TaskStatus, rule_digests
from coinfer.federation.replicas import Replica
from coinfer.transport.aggregator_link import AggregatorLink
from coinfer.transport.aggregators import Aggregators
from coinfer.transport.callers import on_behalf_of
from coinfer.v1.aggregator_pb2 import SnapshotRequest
from coinfer_gateway import schemas
from coinfer_gateway.context import RequestContext

_POLL_SECONDS, _WAIT_SECONDS, _CALL_SECONDS = 0.05, 30.0, 100.0


class TaskSnapshots:
    """Of the task that a request is about."""

    def __init__(self, aggregators: Aggregators, context: RequestContext) -> None:
        self._aggregators, self._context, self.task = aggregators, context, context.task

    @property
    def promoted(self) -> str:
        return self._aggregators.promoted(self.task)

    def statuses(self) -> dict[str, TaskStatus]:
        own = (each for each in self._aggregators.with_snapshots() if each.task == self.task)
        pairs = sorted(
            (each.snapshot.created, each.snapshot.name, each) for each in own if each.snapshot
        )
        return {name: each for _, name, each in pairs}

    def copies(self, name: str) -> list[TaskStatus]:
        """Of a snapshot, at each aggregator that holds it."""
        replicas = self._aggregators.tasks.get(frozen_name(self.task, name))
        return [replica.status for replica in replicas.all] if replicas else []

    @property
    def replicas(self) -> list[Replica[AggregatorLink]]:
        return self._aggregators.task(self.task).all

    async def act(self, action: str, name: str, **options: object) -> Any:
        """At one aggregator, the same from every gateway. The others then fetch from it."""
        user = self._context.user
        assert user
        await self.until(lambda: True, _WAIT_SECONDS / 6)
        request = SnapshotRequest(
            task=self.task, name=name, action=action, options=json.dumps(options).encode()
        )
        headers = on_behalf_of(user.name, self._context.request_id)
        tasks = self._aggregators.tasks
        holders = tasks.get(frozen_name(self.task, name)) or self._aggregators.task(self.task)
        call = holders.query(
            lambda replica, _: replica.link.call("Snapshot", request, _CALL_SECONDS, headers),
            time.monotonic(),
            pinned=True,
        )
        return json.loads((await asyncio.shield(call)).content)

    async def until(self, is_reached: Callable[[], bool], seconds: float = _WAIT_SECONDS) -> None:
        """Wait for that, and for the aggregators to be alike, but for no longer than `seconds`."""
        ends = time.monotonic() + seconds
        while time.monotonic() < ends:
            if is_reached() and not any(replica.lacks for replica in self.replicas):
                return
            await asyncio.sleep(_POLL_SECONDS)

    def describe(self, status: TaskStatus) -> schemas.Snapshot:
        snapshot = status.snapshot
        assert snapshot
        return schemas.Snapshot(
            task=self.task,
            name=snapshot.name,
            digest=snapshot.digest,
            created=datetime.fromisoformat(snapshot.created).isoformat(timespec="seconds"),
            promoted=snapshot.name == self.promoted,
            sealed=snapshot.is_sealed,
            validated=snapshot.is_validated,
            reported=snapshot.reported or None,
            sites=snapshot.members,
            rule=status.default_rule,
            normal=status.normal or None,
            encoder=status.encoder.digest if status.encoder else None,
            calibration=status.rule().calibration.state,
            differences=_differences(status, self._aggregators.task(self.task).status),
            **status.missing.to_json(),
        )


def _differences(frozen: TaskStatus, live: TaskStatus) -> list[str]:
    assert frozen.snapshot
    then, now = frozen.snapshot.members, {n: model.model_id for n, model in live.models.items()}
    found = [f"{name} is not ready in the live network" for name in then if name not in now]
    found += [f"{name} has joined" for name in now if name not in then]
    found += [
        f"{name} has another model" for name in then if now.get(name, then[name]) != then[name]
    ]
    parts = {
        "encoder": frozen.encoder != live.encoder,
        "class list": frozen.class_list != live.class_list,
        "normal class": frozen.normal != live.normal,
        "default rule": frozen.default_rule != live.default_rule,
        "calibration or fitted rule": frozen.snapshot.is_validated
        or frozen.snapshot.taken != rule_digests(live.installed),
    }
    return found + [f"the {part} is another" for part, differs in parts.items() if differs]
