"""Asking every ready client at once, with a deadline and a quorum."""

import asyncio
import time
from functools import partial

import numpy as np

from coinfer.core.answers import Answer, fault
from coinfer.errors import CoinferError, DeadlineExceeded, InvalidInput, Overloaded, Unavailable
from coinfer.transport.tensors import pack
from coinfer.v1.common_pb2 import STATE_TRAINING, Tensor
from coinfer_aggregator.members import Member, Membership, Panel
from coinfer_aggregator.metrics import AggregatorMetrics
from coinfer_aggregator.settings import QueryPolicy

_RESERVE_SHARE, _LONGEST_RESERVE = 0.1, 0.25
"""The end of a deadline is kept for combining the answers and sending the reply."""


class Fanout:
    def __init__(
        self, membership: Membership, policy: QueryPolicy, metrics: AggregatorMetrics
    ) -> None:
        self._membership = membership
        self._policy = policy
        self._metrics = metrics

    async def ask(self, panel: Panel, pixels: Tensor, waited: float = 0) -> list[Answer | None]:
        """Each member's valid answer, or None. Raises below the quorum."""
        quorum, asked = self._policy.quorum, len(panel.members)
        if asked < quorum:
            raise Unavailable(self._shortage(asked))
        deadline = self._policy.deadline
        seconds = deadline - min(_RESERVE_SHARE * deadline, _LONGEST_RESERVE) - waited
        outcomes, late = await self._gather(panel, pixels, seconds)
        answers = [outcome if isinstance(outcome, Answer) else None for outcome in outcomes]
        answered = asked - answers.count(None)
        for member, outcome in zip(panel.members, outcomes, strict=True):
            reason = "deadline" if late and outcome is None else outcome
            if isinstance(outcome, Answer):
                member.strikes = member.excused = 0
            elif isinstance(reason, str):
                self._metrics.failed(member.info.name, reason)
                # When most are late, or had little time, the load is to blame and not the client.
                excused = 2 * answered < asked or 2 * waited > deadline
                if reason == "deadline" and excused:
                    member.excused += 1
                # Keeping to a query cap is no fault, or large queries could set a client aside.
                elif reason != "refused":
                    self._membership.strike(member, reason)
        if answered >= quorum:
            return answers
        count = f"{answered} of {asked} clients gave a valid answer, and the quorum is {quorum}"
        if late:
            raise DeadlineExceeded(
                f"within {self._policy.deadline:g} s {count}; send fewer images or raise --deadline"
            )
        if {outcome for outcome in outcomes if isinstance(outcome, str)} == {"refused"}:
            raise Overloaded(f"{count}: the others have reached their query caps; try again later")
        raise Unavailable(f"{count}; see `coinfer clients` and the aggregator's log")

    def try_suspended(self) -> None:
        """Send a blank image to each client that is due a trial, so that no user waits for it."""
        for member in self._membership.due_for_trial():
            trial = asyncio.create_task(self._trial(member))
            member.calls.add(trial)
            trial.add_done_callback(member.calls.discard)

    async def _trial(self, member: Member) -> None:
        size = member.info.model.input_size
        blank = pack(np.full((1, size, size, 3), 128, np.uint8))
        try:
            async with asyncio.timeout(self._policy.deadline):
                outcome = await self._ask_one(Panel([member]), 0, blank)
        except TimeoutError:
            outcome = "deadline"
        failure = outcome if isinstance(outcome, str) and outcome != "refused" else None
        if failure:
            self._metrics.failed(member.info.name, failure)
        self._membership.end_trial(member, failure)

    async def _gather(
        self, panel: Panel, pixels: Tensor, seconds: float
    ) -> tuple[list[Answer | str | None], bool]:
        """Each member's answer, reason for failing or None; and whether time ran out."""
        outcomes: list[Answer | str | None] = [None] * len(panel.members)
        enough = max(self._policy.enough or len(outcomes), self._policy.quorum)
        finished = asyncio.Event()
        pending, valid = len(outcomes), 0

        def collect(row: int, call: asyncio.Task[Answer | str]) -> None:
            nonlocal pending, valid
            panel.members[row].calls.discard(call)
            outcomes[row] = None if call.cancelled() else call.result()
            pending -= 1
            valid += isinstance(outcomes[row], Answer)
            if not pending or valid >= enough:
                finished.set()

        calls = []
        for row, member in enumerate(panel.members):
            call = asyncio.create_task(self._ask_one(panel, row, pixels))
            call.add_done_callback(partial(collect, row))
            member.calls.add(call)
            calls.append(call)
        try:
            async with asyncio.timeout(seconds):
                await finished.wait()
        except TimeoutError:
            return list(outcomes), True
        finally:
            for call in calls:
                call.cancel()
        return list(outcomes), False

    async def _ask_one(self, panel: Panel, row: int, pixels: Tensor) -> Answer | str:
        model = panel.cohort.models[row]
        started = time.perf_counter()
        try:
            answer = await panel.members[row].link.predict(pixels, model.model_id)
        except InvalidInput:
            return "shape"
        except Overloaded:
            return "refused"
        except CoinferError as error:
            panel.members[row].trouble = str(error)
            return "error"
        if reason := fault(answer, pixels.shape[0], len(model.labels)):
            return reason
        self._metrics.answered(panel.infos[row].name, time.perf_counter() - started)
        return answer

    def _shortage(self, ready: int) -> str:
        clients = self._membership.clients()
        training = sum(client.state == STATE_TRAINING for client in clients)
        fix = (
            f"wait for the {training} in training"
            if training
            else "start one with `coinfer client`"
        )
        if not ready:
            return f"no client is ready; {fix}"
        return f"{ready} clients are ready, and the quorum is {self._policy.quorum}; {fix}"
