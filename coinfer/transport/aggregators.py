"""Following every aggregator behind a name, and the tasks that they hold."""

import asyncio
import logging
import time
from pathlib import Path

import grpc
from pydantic import SecretStr

from coinfer.core.heartbeats import HEARTBEAT_SECONDS, SILENCE_SECONDS
from coinfer.core.task_names import frozen_name
from coinfer.core.tasks import TaskStatus
from coinfer.errors import InvalidInput, Unavailable
from coinfer.federation.replicas import Replica, Replicas
from coinfer.transport.aggregator_link import AggregatorLink
from coinfer.transport.channels import credentials, open_channel
from coinfer.transport.discovery import keep_connected, resolve
from coinfer.transport.failures import from_rpc
from coinfer.transport.protocol import check_protocol
from coinfer.transport.tls.identity import read_bundle
from coinfer.transport.watch import updated
from coinfer.v1 import aggregator_pb2 as pb
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub

log = logging.getLogger(__name__)

TaskReplicas = Replicas[AggregatorLink]


class Aggregators:
    def __init__(self, target: str, tls: Path | None, token: SecretStr | None) -> None:
        self.links: dict[AggregatorLink, dict[str, Replica[AggregatorLink]]] = {}
        """Each aggregator that is heard now, and its tasks."""
        self.tasks: dict[str, TaskReplicas] = {}
        """Each task that one of them holds, and each snapshot under its `frozen_name`."""
        self._target, self._tls, self._metadata = target, tls, credentials(token)
        self._absence = f"no aggregator answers at {target}; start one, or check --aggregator"

    def require(self) -> None:
        """Raise while no aggregator is heard."""
        if not self.links:
            raise Unavailable(self._absence)

    def task(self, name: str) -> TaskReplicas:
        """A task that was there a moment ago."""
        self.require()
        if name not in self.tasks:
            raise Unavailable(f"no aggregator holds the task {name!r} now; try again")
        return self.tasks[name]

    def with_snapshots(self) -> list[TaskStatus]:
        """Every task and snapshot by name. Another thread may ask, as for the next two."""
        replicas = (list(each.all) for _, each in sorted(self.tasks.copy().items()))
        fullest = (
            max(each, key=lambda r: (not r.is_outdated, len(r.status.models)))
            for each in replicas
            if each
        )
        return [replica.status for replica in fullest]

    def statuses(self) -> list[TaskStatus]:
        """Every task by name."""
        return [status for status in self.with_snapshots() if not status.snapshot]

    def answering(self) -> list[TaskStatus]:
        """For each task, what answers the queries that name no snapshot."""
        every = self.with_snapshots()
        names = {
            frozen_name(each.name, self.promoted(each.name)) for each in every if not each.snapshot
        }
        return [status for status in every if status.name in names]

    def promoted(self, task: str) -> str:
        replicas = list(each.all) if (each := self.tasks.get(task)) else []
        statuses = (replica.status for replica in replicas)
        return max(statuses, key=lambda s: s.promoted_at, default=TaskStatus()).promoted

    async def follow(self) -> None:
        """A renewed certificate gets connections of its own, which then take over."""

        async def find() -> set[tuple[str, object]]:
            bundle = read_bundle(self._tls) if self._tls else None
            return {(address, bundle) for address in await resolve(self._target)}

        await keep_connected(find, lambda peer: self._watch(peer[0]))

    async def _watch(self, address: str) -> None:
        # Heartbeats have a connection of their own, so that none waits behind a large message.
        async with (
            open_channel(address, self._tls) as heartbeats,
            open_channel(address, self._tls) as calls,
        ):
            calls.get_state(try_to_connect=True)
            link = AggregatorLink(address, calls, self._metadata)
            try:
                await self._read_stream(heartbeats, link)
                # It is stopping in good order, and will finish what it was asked.
                while link.calls:
                    await asyncio.sleep(0.05)
            except grpc.aio.AioRpcError as error:
                self._complain(str(from_rpc(error, link.peer)))
            except TimeoutError:
                self._complain(f"{link.peer} is silent; check that it runs")
            except InvalidInput as error:
                self._complain(str(error), always=True)

    async def _read_stream(self, channel: grpc.aio.Channel, link: AggregatorLink) -> None:
        stream = AggregatorStub(channel).Watch(pb.WatchRequest(), metadata=self._metadata)
        patience = SILENCE_SECONDS
        try:
            while True:
                async with asyncio.timeout(patience):
                    message = await stream.read()
                if not isinstance(message, pb.WatchResponse):
                    return
                check_protocol(message.protocol, link.peer)
                if link not in self.links:
                    log.info("following %s", link.peer)
                self._take(link, list(message.tasks))
                # Queries outlast a stall that is shorter than their deadline.
                deadlines = (replica.status.deadline for replica in self.links[link].values())
                patience = max(SILENCE_SECONDS, max(deadlines, default=0) + 2 * HEARTBEAT_SECONDS)
                if [other for other in self.links if other.address == link.address][-1] is not link:
                    return
        finally:
            if link in self.links:
                self._take(link, [])
                del self.links[link]
                if not any(other.address == link.address for other in self.links):
                    log.info("lost %s", link.peer)

    def _take(self, link: AggregatorLink, updates: list[pb.TaskUpdate]) -> None:
        held = self.links.setdefault(link, {})
        for name in held.keys() - {update.name for update in updates}:
            self.tasks[name].remove(held.pop(name))
            if not self.tasks[name].all:
                del self.tasks[name]
        for update in updates:
            replica = held.get(update.name) or Replica(link)
            replica.status, held[update.name] = updated(replica.status, update), replica
            self.tasks.setdefault(update.name, Replicas(time.monotonic)).heard(
                replica, update.cut_off
            )

    def _complain(self, trouble: str, always: bool = False) -> None:
        if trouble != self._absence and (always or not self.links):
            self._absence = trouble
            log.warning("%s", trouble)
