"""One task at an aggregator, which follows its sites as they come, change and go."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace

from coinfer.core.changes import Changes
from coinfer.core.tasks import TaskStatus
from coinfer.errors import CoinferError
from coinfer.federation.fanout import Observer
from coinfer.tasks.answering import Answering, TaskPolicy
from coinfer.tasks.definitions import Definition
from coinfer.tasks.recorder import Recorder
from coinfer.tasks.rule_store import RuleStore
from coinfer.tasks.screener import Screener
from coinfer.tasks.snapshots import Snapshots

log = logging.getLogger(__name__)


class Task(Answering):
    rules: RuleStore

    def __init__(
        self,
        name: str,
        definition: Definition,
        rules: RuleStore,
        policy: TaskPolicy,
        observer: Observer,
        clock: Callable[[], float],
        changes: Changes | None = None,
    ) -> None:
        super().__init__(name, definition, rules, policy, observer, clock, changes, log)
        self.was_default = False
        self.recorder = Recorder()
        screener = Screener(rules, self.membership, self._asker, self.policy.rule)
        self.membership.screened = screener.screened
        self.steps = [self._claim, screener.step, *self.steps]
        self.snapshots = Snapshots(self, rules, observer, changes)

    def keeps_members(self, new: Definition) -> bool:
        """Whether it can take a definition as it runs. Otherwise its members must join anew."""
        encoder = new.encoder.spec if new.encoder else None
        return (new.kind, encoder) == (self.definition.kind, self.membership.encoder)

    def redefine(self, definition: Definition) -> None:
        self.rules.fix_classes(definition.classes)
        super().redefine(definition)

    def status(self) -> TaskStatus:
        files = self.rules.snapshots
        return replace(
            super().status(),
            was_default=self.was_default,
            installed=self.rules.installed,
            promoted=files.promoted,
            promoted_at=files.promotion.installed.artifact.time,
        )

    async def _claim(self) -> None:
        """Store what was recorded for a calibration that has since been installed."""
        for labelled in self.rules.unclaimed:
            if kept := await asyncio.to_thread(self.recorder.claim, labelled.receipts):
                try:
                    await asyncio.to_thread(self.rules.keep, labelled.id, kept)
                except CoinferError as error:
                    log.error("%s; the calibration will not follow the members", error)
                self.membership.changes.announce()
        self.recorder.forget_unclaimed()
