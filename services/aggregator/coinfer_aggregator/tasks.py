"""The tasks that an aggregator holds, kept in step with the operator's files."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping

from coinfer.core.changes import Changes
from coinfer.core.reloading import LOOK_SECONDS
from coinfer.core.task_names import DEFAULT_TASK, choose_task
from coinfer.tasks.answering import Answering
from coinfer.tasks.definitions import Definition, Definitions
from coinfer.tasks.folders import end_inheritance, folder_of, heir_of_default
from coinfer.tasks.rule_store import RuleStore
from coinfer.tasks.task import Task
from coinfer_aggregator.metrics import AggregatorMetrics
from coinfer_aggregator.settings import AggregatorSettings

log = logging.getLogger(__name__)


class Tasks:
    def __init__(self, settings: AggregatorSettings, metrics: AggregatorMetrics) -> None:
        self.changes = Changes()
        self._settings, self._metrics = settings, metrics
        self._tasks: dict[str, Task] = {}
        self._upkeep: dict[Answering, asyncio.Task[None]] = {}
        self._definitions = Definitions(settings.tasks, settings)
        self._heir: str | None = None
        self._take_up(self._definitions.now())
        metrics.count_members(self)

    def __iter__(self) -> Iterator[Task]:
        return iter(list(self._tasks.values()))

    def named(self, name: str) -> Task:
        """The task of this name, or for "" the only one."""
        if name == DEFAULT_TASK and name not in self._tasks:
            name = self._heir or name
        return self._tasks.get(name) or self._tasks[choose_task(name, self._tasks)]

    def answering(self, name: str) -> Answering:
        """A task, or under its `frozen_name` a snapshot of one."""
        task, _, snapshot = name.partition("@")
        return self.named(task).snapshots[snapshot] if snapshot else self.named(task)

    def with_snapshots(self) -> Iterator[tuple[Answering, bool]]:
        """Each with whether its task's clients are cut off."""
        for task in self:
            for each in task, *task.snapshots:
                yield each, task.membership.is_cut_off

    async def follow(self) -> None:
        if not self._tasks:
            log.warning(
                "there is no NAME.toml in %s, so there is no task yet", self._settings.tasks
            )
        told: list[Definition] = []
        while True:
            self._keep_up()
            for task in self:
                if task.definition not in told:
                    log.info("holding the task %r%s", task.name, task.definition.in_words())
            told = [task.definition for task in self]
            await asyncio.sleep(LOOK_SECONDS / 2)
            self._take_up(await asyncio.to_thread(self._definitions.now))
            for task in self:
                if await asyncio.to_thread(task.rules.reload):
                    task.membership.changes.announce()
                task.snapshots.take_up()

    def _keep_up(self) -> None:
        running = [each for each, _ in self.with_snapshots()]
        for gone in self._upkeep.keys() - set(running):
            self._upkeep.pop(gone).cancel()
        for each in running:
            self._upkeep[each] = self._upkeep.get(each) or asyncio.create_task(each.upkeep())

    def _take_up(self, definitions: Mapping[str, Definition]) -> None:
        if self._settings.tasks and self._heir is None and definitions:
            self._heir = heir_of_default(self._settings.state, definitions)
        if self._heir and DEFAULT_TASK in definitions:
            self._heir = ""
            end_inheritance(self._settings.state)
        for task in self:
            new = definitions.get(task.name)
            if new is None or not task.keeps_members(new):
                why = "its task has a new encoder" if new else "its task was removed"
                log.info("the members of the task %r are let go: %s", task.name, why)
                self._tasks.pop(task.name).close(why)
                self._keep_up()
                self.changes.announce()
            elif new is not task.definition:
                task.redefine(new)
        for name in definitions.keys() - self._tasks.keys():
            self._tasks[name] = Task(
                name,
                definitions[name],
                RuleStore(folder_of(self._settings.state, name)),
                self._settings,
                self._metrics.of_task(name),
                time.monotonic,
                self.changes,
            )
        for task in self:
            task.was_default = task.name == self._heir
