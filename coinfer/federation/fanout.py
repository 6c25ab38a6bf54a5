"""Asking every ready client at once, with a deadline and a quorum."""

import asyncio
import contextlib
import logging
import statistics
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

from pydantic import Field

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, ModelInput, Pixels
from coinfer.core.origins import NO_ORIGINS, PROBE, Origins
from coinfer.core.settings import Settings
from coinfer.core.spec import ModelSpec
from coinfer.errors import (
    CoinferError,
    DeadlineExceeded,
    InvalidInput,
    Overloaded,
    TooLarge,
    Unavailable,
)
from coinfer.federation import links
from coinfer.federation.inputs import Inputs, sized
from coinfer.federation.membership import ClientProxy, Membership, ReadyClients
from coinfer.federation.requests import Features
from coinfer.strategies.ridge.gram import PooledMoment

log = logging.getLogger(__name__)

FAILURES = (
    *("deadline", "slow", "error", "refused"),
    *("shape", "probabilities", "confidence", "evidence"),
)
_RESERVE_SHARE, _LONGEST_RESERVE = 0.1, 0.25
"""The end of a deadline is kept for combining the answers and sending the reply."""
_LAG_SHARE, _LEAST_LAG = 0.1, 1.0
"""A client is slow if it lags the others by this much of the deadline, its model's time apart."""
_T = TypeVar("_T")


class FanoutPolicy(Settings):
    quorum: int = Field(1, ge=1)
    """A query fails with fewer valid answers than this."""
    deadline: float = Field(10, gt=0, le=3600)
    """Seconds after which a query goes on without the clients that have not answered."""
    enough: int | None = Field(None, ge=1)
    """Answer once this many clients have, without waiting for slower ones."""


class Observer(Protocol):
    def answered(self, client: str, seconds: float) -> None: ...

    def failed(self, client: str, reason: str) -> None:
        """`reason` is one of FAILURES."""


@dataclass(frozen=True, slots=True)
class Answers:
    """What the clients said about a run of a query's images."""

    rows: range
    answers: list[Answer | None]
    """One for each client that was asked."""
    error: CoinferError | None
    """Set if they are fewer than the quorum."""


@dataclass(slots=True)
class _Outcome:
    answer: Answer | None = None
    failure: str = ""
    trouble: str = ""
    seconds: float = 0.0
    busy_seconds: float | None = None
    runs: dict[range, Answer | CoinferError] | None = None
    """If its query cap did not fit the whole: its answer to each run, or its refusal."""


class Fanout:
    def __init__(self, membership: Membership, policy: FanoutPolicy, observer: Observer) -> None:
        self._membership = membership
        self._policy = policy
        self._observer = observer
        self._clock = membership.clock

    def time_left(self, waited: float) -> float:
        deadline = self._policy.deadline
        return deadline - min(_RESERVE_SHARE * deadline, _LONGEST_RESERVE) - waited

    async def ask(
        self,
        ready: ReadyClients,
        pixels: Pixels,
        runs: Sequence[range] = (),
        waited: float = 0,
        origins: Origins = NO_ORIGINS,
        features: Features | None = None,
        everyone: bool = False,
    ) -> list[Answers]:
        """The answers about all images, or about each of `runs` if a client answered only some.

        `runs` are the users' requests that were merged into this query. `everyone` waits for all
        clients until the deadline, whatever number the policy calls enough.
        """
        if len(ready.clients) < self._policy.quorum:
            raise self._shortage(len(ready.clients), features is not None)
        whole, started = range(len(pixels)), self._clock()
        inputs = Inputs(pixels, features, origins=origins)
        if pooled := await ready.pooled_moment():
            await inputs.whiten(pooled)
            waited += self._clock() - started
        enough = None if everyone else self._policy.enough
        outcomes, late = await self._gather(ready, inputs, runs or [whole], waited, enough)
        self._judge(ready, outcomes, late, waited)
        if any(outcome.runs for outcome in outcomes):
            results = [self._of_run(run, outcomes, late) for run in runs or [whole]]
        else:
            results = [self._counted(whole, [outcome.answer for outcome in outcomes], [], late)]
        if not (pooled or ready.relabellings):
            return results
        complete = partial(_completed, results, ready, pooled, inputs.familiarity)
        return await sized(len(whole) * ready.answer_bytes, complete)

    async def ask_one(
        self, client: ClientProxy, pixels: ModelInput, model_id: str, origins: Origins
    ) -> Answer:
        """For an audit. It has no deadline of its own, and does not count against the client."""
        model, name = client.declared.model, client.status.name
        if not model or model_id != model.model_id:
            raise Unavailable(f"{name!r} does not serve that model now; ask again")
        call = _tracked(client, links.ask(client.link, model, pixels, origins))
        try:
            await asyncio.wait([call])
        finally:
            call.cancel()
        if call.cancelled():
            raise Unavailable(f"{name!r} has left; see the aggregator's log")
        return call.result().answer

    def probe(self) -> None:
        """Send a blank image to each client that is due one, so that no user waits for a trial."""
        for client in self._membership:
            if client.declared.model and client.breaker.take_probe():
                _tracked(client, self._probe(client, client.declared.model))

    async def _probe(self, client: ClientProxy, model: ModelSpec) -> None:
        breaker, was_open = client.breaker, client.breaker.is_open
        blank = Inputs.blank(model, self._membership.encoder, Origins.of(PROBE, 1))
        outcome = _Outcome(failure="deadline")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._policy.deadline):
                outcome = await self._call(client, model, blank, [range(1)])
        # Better a slow client than no quorum.
        needed = len(self._membership.ready().clients) < self._policy.quorum
        if was_open and not needed:
            self._mark_if_slow(outcome, 0)
        failed = outcome.failure not in ("", "refused")
        # Queries may have set it aside while the probe was out.
        is_open = breaker.is_open
        breaker.probed(passed=not failed)
        if failed:
            self._observer.failed(client.status.name, outcome.failure)
            self._set_aside(client, outcome)
        elif is_open:
            log.info("%r is back", client.status.name)
            self._membership.refresh(client)

    async def _gather(
        self,
        ready: ReadyClients,
        inputs: Inputs,
        runs: Sequence[range],
        waited: float,
        enough: int | None,
    ) -> tuple[list[_Outcome], bool]:
        """Each client's outcome, and whether time ran out."""
        outcomes: dict[int, _Outcome] = {}
        needed = max(enough or len(ready.clients), self._policy.quorum)
        finished = asyncio.Event()
        valid = 0

        def collect(row: int, call: asyncio.Task[_Outcome]) -> None:
            nonlocal valid
            outcomes[row] = _Outcome() if call.cancelled() else call.result()
            valid += outcomes[row].answer is not None
            if len(outcomes) == len(calls) or valid >= needed:
                finished.set()

        calls = []
        for row, (client, model) in enumerate(zip(ready.clients, ready.models, strict=True)):
            calls.append(_tracked(client, self._call(client, model, inputs, runs)))
            calls[-1].add_done_callback(partial(collect, row))
        late = False
        try:
            async with asyncio.timeout(self.time_left(waited)):
                await finished.wait()
        except TimeoutError:
            late = True
        finally:
            for call in calls:
                call.cancel()
        missing = "deadline" if late else ""
        return [outcomes.get(row) or _Outcome(failure=missing) for row in range(len(calls))], late

    async def _call(
        self, client: ClientProxy, model: ModelSpec, inputs: Inputs, runs: Sequence[range]
    ) -> _Outcome:
        """Whatever goes wrong in here is this client's failure, and nobody else's."""
        outcome, started = _Outcome(), self._clock()
        try:
            own = await inputs.for_model(model)
            started = self._clock()
            try:
                reply = await links.ask(client.link, model, own, inputs.origins)
                outcome.answer, outcome.busy_seconds = reply.answer, reply.busy_seconds
            except (Overloaded, TooLarge) as refusal:
                outcome.failure, outcome.busy_seconds = "refused", 0
                outcome.runs = await _run_by_run(
                    client.link, model, own, inputs.origins, runs, refusal
                )
                if any(isinstance(each, Answer) for each in outcome.runs.values()):
                    outcome.busy_seconds = None
        except InvalidInput as error:
            outcome.failure = str(error) if isinstance(error, links.BadAnswer) else "shape"
        except Exception as error:
            outcome.failure, outcome.trouble = "error", repr(str(error)[:300])
            if not isinstance(error, CoinferError):
                log.exception("the call to %r failed", client.status.name)
        outcome.seconds = self._clock() - started
        return outcome

    def _judge(
        self, ready: ReadyClients, outcomes: list[_Outcome], late: bool, waited: float
    ) -> None:
        """Tell each client's breaker how it did."""
        times = [outcome.seconds for outcome in outcomes if outcome.answer]
        # When most are late, or had little time, the load is to blame and not the client.
        excused = 2 * len(times) < len(outcomes) or 2 * waited > self._policy.deadline
        usual = statistics.median_low(times) if times else self._policy.deadline
        spare = len(outcomes) - self._policy.quorum
        for client, outcome in zip(ready.clients, outcomes, strict=True):
            name = client.status.name
            if outcome.answer:
                self._observer.answered(name, outcome.seconds)
            if spare and outcome.seconds > _LEAST_LAG:
                spare -= self._mark_if_slow(outcome, usual)
            if outcome.failure:
                self._observer.failed(name, outcome.failure)
            if outcome.failure == "deadline" and excused:
                client.breaker.excused()
            # Keeping to a query cap is no fault, or large queries could set a client aside.
            elif outcome.failure not in ("", "refused") and not client.breaker.is_open:
                client.breaker.failed()
                if client.breaker.is_open:
                    self._set_aside(client, outcome)
            elif outcome.answer:
                client.breaker.succeeded()

    def _mark_if_slow(self, outcome: _Outcome, usual: float) -> bool:
        """A large model may take its time. A full link or a late refusal only makes users wait."""
        deadline = self._policy.deadline
        busy = 0.4 * deadline if outcome.busy_seconds is None else outcome.busy_seconds
        slow = outcome.seconds - busy > 2 * usual + max(_LEAST_LAG, _LAG_SHARE * deadline)
        if slow and outcome.failure in ("", "refused"):
            outcome.failure = "slow"
        return slow

    def _set_aside(self, client: ClientProxy, outcome: _Outcome) -> None:
        client.trouble = f"it keeps failing ({outcome.failure})"
        log.warning(
            "%r at %s keeps failing (%s); set aside for %g s",
            *(client.status.name, client.address, outcome.trouble or outcome.failure),
            client.breaker.pause,
        )
        self._membership.refresh(client)

    def _of_run(self, run: range, outcomes: list[_Outcome], late: bool) -> Answers:
        given = [
            each.runs[run]
            if each.runs
            else each.answer and each.answer.of_images(slice(run.start, run.stop))
            for each in outcomes
        ]
        answers = [each if isinstance(each, Answer) else None for each in given]
        refusals = [each for each in given if isinstance(each, CoinferError)]
        return self._counted(run, answers, refusals, late)

    def _counted(
        self, rows: range, answers: list[Answer | None], refusals: list[CoinferError], late: bool
    ) -> Answers:
        quorum, answered = self._policy.quorum, sum(answer is not None for answer in answers)
        if answered >= quorum:
            return Answers(rows, answers, None)
        count = (
            f"{answered} of {len(answers)} clients gave a valid answer, and the quorum is {quorum}"
        )
        error = self._capped(count, quorum - answered, refusals)
        if late and not error:
            error = DeadlineExceeded(
                f"within {self._policy.deadline:g} s {count}; send fewer images or raise --deadline"
            )
        fix = "see `coinfer clients` and the aggregator's log"
        return Answers(rows, answers, error or Unavailable(f"{count}; {fix}"))

    def _capped(
        self, count: str, missing: int, refusals: Sequence[CoinferError]
    ) -> CoinferError | None:
        """The error for a quorum that query caps stand in the way of, with the true wait."""
        now = self._clock()
        waits = [
            c.capped_until - now for c in self._membership if c.status.reason and c.capped_until
        ]
        waits += [error.retry_after or 0 for error in refusals if isinstance(error, Overloaded)]
        if len(waits) >= missing:
            wait = max(1.0, sorted(waits)[missing - 1])
            message = (
                f"{count}: the others have reached their query caps; try again in {wait:.0f} s"
            )
            return Overloaded(message, retry_after=wait)
        if len(waits) + sum(isinstance(error, TooLarge) for error in refusals) >= missing:
            return TooLarge(
                f"{count}: the request is over the others' query caps; send fewer images"
            )
        return None

    def _shortage(self, ready: int, has_features: bool) -> CoinferError:
        quorum = self._policy.quorum
        if len(self._membership.ready().clients) >= quorum:
            form, fix = (
                ("features", "send images, without --local")
                if has_features
                else ("pixels", "ask again, through a gateway as new as the aggregator")
            )
            return Unavailable(
                f"{ready} ready clients take {form}, and the quorum is {quorum}; {fix}"
            )
        count = f"{ready} clients are ready, and the quorum is {quorum}"
        training = sum(client.status.state == "training" for client in self._membership)
        fix = (
            f"wait for the {training} in training"
            if training
            else "start one with `coinfer client`"
        )
        return self._capped(count, quorum - ready, []) or Unavailable(
            f"{count if ready else 'no client is ready'}; {fix}"
        )


def _completed(
    results: list[Answers], ready: ReadyClients, pooled: PooledMoment | None, familiarity: Floats
) -> list[Answers]:
    """In the class list's classes, and with each summand as an answer that any rule can use."""

    def complete(row: int, answer: Answer | None, images: range) -> Answer | None:
        if answer and row in ready.relabellings:
            answer = ready.relabellings[row](answer)
        if not (pooled and answer) or answer.scores is None:
            return answer
        return pooled.complete(row, answer.scores, familiarity[images.start : images.stop])

    return [
        replace(run, answers=[complete(row, a, run.rows) for row, a in enumerate(run.answers)])
        for run in results
    ]


def _tracked(client: ClientProxy, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
    """A call that is cancelled if the client goes."""
    call = asyncio.create_task(work)
    client.calls.add(call)
    call.add_done_callback(client.calls.discard)
    return call


async def _run_by_run(
    link: links.Link,
    model: ModelSpec,
    inputs: ModelInput,
    origins: Origins,
    runs: Sequence[range],
    refusal: CoinferError,
) -> dict[range, Answer | CoinferError]:
    """Ask about the merged requests one by one, the smallest first, as far as the cap reaches."""
    if len(runs) == 1 and len(runs[0]) == len(inputs):
        return {runs[0]: refusal}

    async def one(run: range) -> Answer | CoinferError:
        try:
            askers = origins.of_images(run.start, run.stop)
            return (await links.ask(link, model, inputs[run.start : run.stop], askers)).answer
        except (Overloaded, TooLarge) as error:
            return error

    smallest, *others = sorted(runs, key=len)
    if isinstance(first := await one(smallest), CoinferError):
        return dict.fromkeys(runs, first)
    return {
        smallest: first,
        **dict(zip(others, await asyncio.gather(*map(one, others)), strict=True)),
    }
