"""A task's snapshots: making, promoting and removing them, and keeping their sites in them."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from coinfer.core.changes import Changes
from coinfer.core.spec import ModelSpec
from coinfer.core.task_names import LIVE, task_name
from coinfer.core.tasks import Pin, rule_digests
from coinfer.errors import CoinferError, InvalidInput, NotFound, Unavailable
from coinfer.federation.fanout import Observer
from coinfer.federation.members import ClientProxy
from coinfer.strategies import RULES
from coinfer.tasks.answering import Answering
from coinfer.tasks.frozen import FrozenTask
from coinfer.tasks.rule_store import RuleStore
from coinfer.tasks.snapshot import Frozen, Snapshot
from coinfer.tasks.snapshot_files import SnapshotFiles

log = logging.getLogger(__name__)

MOST_SNAPSHOTS = 20
"""Each is ready to answer, which takes memory at the aggregators and at the sites."""


class Snapshots:
    def __init__(
        self, task: Answering, store: RuleStore, observer: Observer, changes: Changes | None
    ) -> None:
        self._task, self._store = task, store
        self._start = partial(FrozenTask, task, store=store, observer=observer, changes=changes)
        self._running: dict[str, FrozenTask] = {}
        self._troubles: dict[str, str] = {}
        self.take_up()

    def __iter__(self) -> Iterator[FrozenTask]:
        return iter(list(self._running.values()))

    def __getitem__(self, name: str) -> FrozenTask:
        if name not in self._running:
            trouble = (
                self._troubles.get(name) or "`coinfer snapshot list` shows those that there are"
            )
            raise NotFound(f"there is no snapshot {name[:70]!r}; {trouble}")
        return self._running[name]

    def take_up(self) -> None:
        """Run those that are stored now."""
        stored, before = self._store.snapshots.every, list(self._running.values())
        for name, running in list(self._running.items()):
            if name not in stored or stored[name].frozen.created != running.snapshot.frozen.created:
                self._running.pop(name).close("the snapshot was removed")
        for name, snapshot in stored.items():
            try:
                self._running[name] = self._running.get(name) or self._start(snapshot)
                self._running[name].take_up(snapshot, self._store)
            except (CoinferError, OSError) as error:
                if self._troubles.get(name) != str(error):
                    log.error("the snapshot %r cannot answer: %s", name, error)
                self._troubles[name] = str(error)
        if list(self._running.values()) != before:
            for client in self._task.membership:
                self.follow(client)
            self._task.membership.changes.announce()

    def models(self, client: ClientProxy) -> dict[str, ModelSpec]:
        """Its model in each snapshot that it is a member of."""
        members = ((n, each.members.get(client.declared.name)) for n, each in self._running.items())
        return {name: member.model for name, member in members if member and member.model}

    def pins(self, client: ClientProxy) -> list[Pin]:
        pins: dict[str, Pin] = {}
        for name, model in self.models(client).items():
            is_given = not model.contribution or model.contribution in client.kept_contributions
            pin = pins.get(model.model_id) or Pin(model.model_id, ())
            lacks = model.model_id in client.kept and not is_given
            pins[model.model_id] = Pin(model.model_id, (*pin.snapshots, name), lacks)
        return list(pins.values())

    def follow(self, client: ClientProxy) -> None:
        """Call this after each of a client's messages, and when it has gone."""
        known = client.kept_contributions
        if (live := client.declared.model) and live.contribution:
            known = known | {live.contribution: client.contribution}
        kept = (model for model in self.models(client).values() if model.model_id in client.kept)
        wanted = {model.contribution for model in kept}
        client.kept_contributions = {digest: known[digest] for digest in wanted & known.keys()}
        for name, snapshot in self._running.items():
            try:
                snapshot.follow(client)
            except CoinferError as error:
                client.kept -= {self.models(client)[name].model_id}
                snapshot.follow(client)
                log.error("the snapshot %r cannot hear %r: %s", name, client.declared.name, error)

    async def create(self, name: str) -> None:
        """Freeze the members that are heard now."""
        task, name = self._task, task_name(name, "snapshot")
        if name.casefold() == LIVE:
            raise InvalidInput(f"{LIVE!r} stands for the network as it is; choose another name")
        ready, definition = task.membership.ready(), task.definition
        task.fanout.require_quorum(ready, has_features=False)
        members = [
            replace(status, model=model, progress=1, allows_audits=False, share_with="")
            for status, model in zip(ready.statuses, ready.models, strict=True)
        ]

        def write(files: SnapshotFiles) -> None:
            if name.casefold() in map(str.casefold, files.every):
                raise InvalidInput(f"there is a snapshot {name!r} already; choose another name")
            if len(files.every) >= MOST_SNAPSHOTS:
                raise InvalidInput(
                    f"a task holds at most {MOST_SNAPSHOTS}; run `coinfer snapshot remove`"
                )
            fitted = self._store.file("rule", "learned")
            if damage := max(fitted.installed.damage, *map(self._store.damage, RULES)):
                raise Unavailable(damage)
            calibrations = filter(None, map(self._store.calibrations, RULES))
            frozen = Frozen(
                name=name,
                created=datetime.now(UTC),
                kind=definition.kind,
                normal=definition.normal,
                encoder=ready.encoder,
                classes=definition.classes.content.decode() if definition.classes else "",
                members=tuple(members),
                rule=task.policy.rule,
                fitted=fitted.path.read_bytes() if fitted.installed.value else b"",
                calibrations={each.rule: each.to_bytes().decode() for each in calibrations},
                taken=rule_digests(self._store.installed),
            )
            if definition.encoder:
                files.keep_encoder(definition.encoder)
            files.file(name).write(Snapshot.of(frozen).to_bytes())

        await self._change(write)

    async def promote(self, name: str) -> None:
        if name != LIVE:
            snapshot = self[name]
            if not snapshot.has_quorum:
                raise Unavailable(
                    f"too few sites serve the snapshot {name!r} for it to answer; "
                    f"`coinfer snapshot show {name}` says who is missing"
                )
            await self.seal(name, snapshot.snapshot.digest)
        await self._change(lambda files: files.promote(name))

    async def seal(self, name: str, digest: str) -> None:
        await self.update(name, digest, lambda old: old.model_copy(update={"is_sealed": True}))

    async def update(self, name: str, digest: str, change: Callable[[Snapshot], Snapshot]) -> None:
        """Change a snapshot, unless it no longer has this digest."""

        def write(files: SnapshotFiles) -> None:
            if not (old := files.every.get(name)) or old.digest != digest:
                raise Unavailable(f"the snapshot {name!r} has changed meanwhile; run this again")
            if (content := change(old).to_bytes()) != old.to_bytes():
                files.file(name).write(content)

        await self._change(write)

    async def remove(self, name: str) -> None:
        def write(files: SnapshotFiles) -> None:
            installed = files.file(name).installed
            if not (installed.value or installed.damage):
                raise NotFound(f"there is no snapshot {name!r}; see `coinfer snapshot list`")
            if files.promoted == name:
                raise InvalidInput(f"{name!r} is promoted; first promote another, or `{LIVE}`")
            files.file(name).write(None)
            self._store.reload()
            with suppress(OSError):
                files.sweep_encoders()

        await self._change(write)

    async def _change(self, write: Callable[[SnapshotFiles], None]) -> None:
        def locked() -> None:
            with self._store.changing_snapshots() as files:
                write(files)

        await asyncio.to_thread(locked)
        self.take_up()
        self._task.membership.changes.announce()
