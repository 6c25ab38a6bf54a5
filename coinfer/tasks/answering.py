"""What a task and its snapshots share: members, rules, and a query's way to their answers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from pydantic import Field, field_validator

from coinfer.core.answers import Answer
from coinfer.core.arrays import Tensors, bytes_in, rows_of
from coinfer.core.changes import Changes
from coinfer.core.decisions import Missing
from coinfer.core.origins import Origins
from coinfer.core.storage import digest_bytes
from coinfer.core.tasks import TaskStatus
from coinfer.errors import CoinferError, unknown_name
from coinfer.federation.fanout import Fanout, FanoutPolicy, Observer
from coinfer.federation.members import ReadyClients
from coinfer.federation.membership import Membership, MembershipLimits
from coinfer.strategies import AUTO, REVISION, RULES
from coinfer.strategies.planning import CohortPlan
from coinfer.tasks.asking import Asker
from coinfer.tasks.combiner import Combiner
from coinfer.tasks.definitions import Definition
from coinfer.tasks.following import Follower
from coinfer.tasks.rulebook import Rulebook

log = logging.getLogger(__name__)

_INLINE_BYTES = 2**16
"""Less is worked on in less time than it takes to hand it to a thread."""
_STEP_SECONDS, _FAILED_SECONDS = 0.2, 10.0
_T = TypeVar("_T")
Step = Callable[[], Awaitable[None]]


class QueryPolicy(FanoutPolicy):
    rule: str = Field("auto", description=f"For queries that name none: {', '.join(RULES)}.")

    @field_validator("rule")
    @classmethod
    def _known_rule(cls, name: str) -> str:
        if name not in RULES:
            raise unknown_name("rule", name, RULES)
        return name


class TaskPolicy(QueryPolicy, MembershipLimits):
    """What holds for every task of an aggregator."""


class Answers(NamedTuple):
    """What the clients said about a run of a query's images."""

    rows: range
    answers: list[Answer | None]
    """One for each client that was asked."""
    error: CoinferError | None
    """Set if they are fewer than the quorum."""
    is_exact: bool = True
    """False while a site that has left still has a part in how the others are asked."""


class Answering:
    def __init__(
        self,
        name: str,
        definition: Definition,
        rules: Rulebook,
        policy: TaskPolicy,
        observer: Observer,
        clock: Callable[[], float],
        changes: Changes | None,
        members_log: logging.Logger,
    ) -> None:
        if definition.kind not in RULES[policy.rule].kinds:
            policy = policy.model_copy(update={"rule": AUTO.name})
        self.name, self.rules, self.policy = name, rules, policy
        self.task_name = name.partition("@")[0]
        encoder = definition.encoder.spec if definition.encoder else None
        self.membership = Membership(policy, clock, encoder, changes, members_log, definition.kind)
        self.fanout = Fanout(self.membership, policy, observer)
        self._asker = Asker(self.fanout)
        follower = Follower(rules, self.membership, self._asker)
        self.steps: list[Step] = [self.membership.pool, follower.ask, follower.fit]
        self.redefine(definition)

    async def upkeep(self) -> None:
        """Until cancelled: repeat each of `steps`, such as keeping the calibrations current."""

        async def repeat(step: Step) -> None:
            while True:
                await asyncio.sleep(_STEP_SECONDS)
                try:
                    await step()
                except Exception:
                    log.exception("the upkeep of the task %r failed", self.name)
                    await asyncio.sleep(_FAILED_SECONDS)

        await asyncio.gather(*map(repeat, self.steps))

    def redefine(self, definition: Definition) -> None:
        self.definition, classes = definition, definition.classes
        self.class_digest = digest_bytes(classes.content) if classes else ""
        self.combiner = Combiner(self.rules, definition)
        self.membership.fix_classes(classes)

    def close(self, why: str) -> None:
        for client in self.membership:
            self.membership.remove(client, why)

    @property
    def has_quorum(self) -> bool:
        return len(self.membership.ready().clients) >= self.policy.quorum

    def status(self) -> TaskStatus:
        cohort = self.membership.ready().cohort
        unlabelled = self.definition.unlabelled(cohort.label_space) if cohort else ()
        return TaskStatus(
            name=self.name,
            kind=self.definition.kind,
            normal=self.definition.normal,
            clients=tuple(client.status for client in self.membership),
            rules=self.combiner.statuses(cohort),
            default_rule=self.policy.rule,
            quorum=self.policy.quorum,
            deadline=self.policy.deadline,
            encoder=self.membership.encoder,
            class_list=self.class_digest,
            missing=Missing.union([self.rules.missing(cohort), Missing(classes=tuple(unlabelled))]),
            revision=REVISION,
        )

    async def ask(
        self, ready: ReadyClients, query: Tensors, origins: Origins, began: float, everyone: bool
    ) -> list[Answers]:
        """The answers about all images, or about each user's if a client answered only some.

        `began` is when the deadline started. `everyone` waits for all clients until it ends,
        and for an exact plan.
        """
        self.fanout.require_quorum(ready, "features" in query)
        plan, is_exact = (await ready.plan(), True) if everyone else await ready.prompt_plan()
        forms = await _sized(bytes_in(query), lambda: self._transform(plan, query))
        waited = self.membership.clock() - began
        runs = await self.fanout.ask(ready, plan.inputs(forms), origins, waited, everyone)

        def read() -> list[Answers]:
            own = (rows_of(forms, slice(run.rows.start, run.rows.stop)) for run in runs)
            return [
                Answers(run.rows, plan.answers(run.outputs, some), run.error, is_exact)
                for run, some in zip(runs, own, strict=True)
            ]

        return await _sized(runs[-1].rows.stop * ready.answer_bytes, read)

    def _transform(self, plan: CohortPlan, query: Tensors) -> Tensors:
        return plan.transform(query)


async def _sized(size: int, work: Callable[[], _T]) -> _T:
    """Work on `size` bytes, in a thread if that is worth it."""
    return await asyncio.to_thread(work) if size > _INLINE_BYTES else work()
