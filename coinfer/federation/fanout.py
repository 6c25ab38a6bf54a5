"""Asking every ready client at once, with a deadline and a quorum."""

import asyncio
import contextlib
import logging
import statistics
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from pydantic import Field

from coinfer.core.arrays import Tensors, images_in, rows_of
from coinfer.core.origins import PROBE, Origins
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
from coinfer.federation.members import ClientProxy, ReadyClients
from coinfer.federation.membership import Membership
from coinfer.strategies import strategy_of

log = logging.getLogger(__name__)

FAILURES = (
    *("deadline", "slow", "error", "refused"),
    *("shape", "probabilities", "confidence", "evidence"),
)
_RESERVE_SHARE, _LONGEST_RESERVE = 0.1, 0.25
"""The end of a deadline is kept for combining the answers and sending the reply."""
_LAG_SHARE, _LEAST_LAG = 0.1, 1.0
"""A client is slow if it lags the others by this much of the deadline, its model's time apart."""
_ASIDE_IMAGES = 256, 16
"""In one job: of vectors, and of pixels."""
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
class Replies:
    """What the clients said about a run of a query's images."""

    rows: range
    outputs: list[Tensors | None]
    """One for each client that was asked."""
    error: CoinferError | None
    """Set if they are fewer than the quorum."""


@dataclass(slots=True)
class _Call:
    """How asking one client went."""

    outputs: Tensors | None = None
    failure: str = ""
    trouble: str = ""
    seconds: float = 0.0
    busy_seconds: float | None = None
    runs: dict[range, Tensors | CoinferError] | None = None
    """If its query cap did not fit the whole: its reply to each run, or its refusal."""


class Fanout:
    def __init__(self, membership: Membership, policy: FanoutPolicy, observer: Observer) -> None:
        self._membership = membership
        self._policy = policy
        self._observer = observer
        self.clock = membership.clock
        self.advice = "start one with `coinfer client`"
        """For a user who finds too few clients."""

    def time_left(self, waited: float) -> float:
        deadline = self._policy.deadline
        return deadline - min(_RESERVE_SHARE * deadline, _LONGEST_RESERVE) - waited

    def require_quorum(self, ready: ReadyClients, has_features: bool) -> None:
        """Raise if too few clients can be asked, with the reason."""
        asked, quorum = len(ready.clients), self._policy.quorum
        if asked >= quorum:
            return
        if len(self._membership.ready().clients) >= quorum:
            form = "features" if has_features else "pixels"
            fix = "send images, without --local" if has_features else "ask again"
            raise Unavailable(
                f"{asked} ready clients take {form}, and the quorum is {quorum}; {fix}"
            )
        count = f"{asked} clients are ready, and the quorum is {quorum}"
        fix = self.advice
        for state in "training", "screening":
            if waiting := sum(client.status.state == state for client in self._membership):
                fix = f"wait for the {waiting} in {state}"
        raise self._capped(count, quorum - asked, []) or Unavailable(
            f"{count if asked else 'no client is ready'}; {fix}"
        )

    async def ask(
        self,
        ready: ReadyClients,
        inputs: Sequence[Tensors],
        origins: Origins,
        waited: float = 0,
        everyone: bool = False,
    ) -> list[Replies]:
        """The replies about all images, or about each user's if a client answered only some.

        `inputs` has what each client is sent. `everyone` waits for all clients until the deadline,
        whatever number the policy calls enough.
        """
        enough = None if everyone else self._policy.enough
        calls, late = await self._gather(ready, inputs, origins, waited, enough)
        self._judge(ready, calls, late, waited)
        if any(call.runs for call in calls):
            return [self._of_run(run, calls, late) for run in origins.rows()]
        whole = range(images_in(inputs[0]))
        return [self._counted(whole, [call.outputs for call in calls], [], late)]

    async def ask_one(
        self, client: ClientProxy, inputs: Tensors, model_id: str, origins: Origins
    ) -> Tensors:
        """One client's reply, for an audit. It has no deadline, and is not held against it."""
        model, name = client.declared.model, client.status.name
        if not model or model_id != model.model_id:
            raise Unavailable(f"{name!r} does not serve that model now; ask again")
        return await _outputs(client, links.ask(client.link, model, inputs, origins))

    async def ask_aside(
        self, client: ClientProxy, model: ModelSpec, inputs: Tensors, origins: Origins
    ) -> Tensors:
        """One client's reply about many images, in jobs so small that users' queries pass between.

        Each job has twice the deadline, and a failure is not held against the client.
        """
        most, link = (
            _ASIDE_IMAGES["pixels" in inputs],
            links.Impatient(client.link, 2 * self._policy.deadline),
        )
        return await _outputs(client, links.ask(link, model, inputs, origins, most))

    def probe(self) -> None:
        """Send a blank image to each client that is due one, so that no user waits for a trial."""
        for client in self._membership:
            if client.declared.model and client.breaker.take_probe():
                _tracked(client, self._probe(client, client.declared.model))

    async def _probe(self, client: ClientProxy, model: ModelSpec) -> None:
        breaker, was_open = client.breaker, client.breaker.is_open
        blank = strategy_of(model).blank(model, self._membership.encoder)
        call = _Call(failure="deadline")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._policy.deadline):
                call = await self._call(client, model, blank, Origins.of(PROBE, 1))
        # Better a slow client than no quorum.
        needed = len(self._membership.ready().clients) < self._policy.quorum
        if was_open and not needed:
            self._mark_if_slow(call, 0)
        failed = call.failure not in ("", "refused")
        # Queries may have set it aside while the probe was out.
        is_open = breaker.is_open
        breaker.probed(passed=not failed)
        if failed:
            self._observer.failed(client.status.name, call.failure)
            self._set_aside(client, call)
        elif is_open:
            log.info("%r is back", client.status.name)
            self._membership.refresh(client)

    async def _gather(
        self,
        ready: ReadyClients,
        inputs: Sequence[Tensors],
        origins: Origins,
        waited: float,
        enough: int | None,
    ) -> tuple[list[_Call], bool]:
        """How each client's call went, and whether time ran out."""
        calls: dict[int, _Call] = {}
        needed = max(enough or len(ready.clients), self._policy.quorum)
        finished = asyncio.Event()
        valid = 0

        def collect(row: int, job: asyncio.Task[_Call]) -> None:
            nonlocal valid
            calls[row] = _Call() if job.cancelled() else job.result()
            valid += calls[row].outputs is not None
            if len(calls) == len(jobs) or valid >= needed:
                finished.set()

        jobs = []
        for row, (client, model) in enumerate(zip(ready.clients, ready.models, strict=True)):
            jobs.append(_tracked(client, self._call(client, model, inputs[row], origins)))
            jobs[-1].add_done_callback(partial(collect, row))
        late = False
        try:
            async with asyncio.timeout(self.time_left(waited)):
                await finished.wait()
        except TimeoutError:
            late = True
        finally:
            for job in jobs:
                job.cancel()
        missing = "deadline" if late else ""
        return [calls.get(row) or _Call(failure=missing) for row in range(len(jobs))], late

    async def _call(
        self, client: ClientProxy, model: ModelSpec, inputs: Tensors, origins: Origins
    ) -> _Call:
        """Whatever goes wrong in here is this client's failure, and nobody else's."""
        call, started = _Call(), self.clock()
        try:
            try:
                call.outputs, call.busy_seconds = await links.ask(
                    client.link, model, inputs, origins
                )
            except (Overloaded, TooLarge) as refusal:
                call.failure, call.busy_seconds = "refused", 0
                call.runs = await _run_by_run(client.link, model, inputs, origins, refusal)
                if any(isinstance(each, dict) for each in call.runs.values()):
                    call.busy_seconds = None
        except InvalidInput as error:
            call.failure = str(error) if isinstance(error, links.BadReply) else "shape"
        except Exception as error:
            call.failure, call.trouble = "error", repr(str(error)[:300])
            if not isinstance(error, CoinferError):
                log.exception("the call to %r failed", client.status.name)
        call.seconds = self.clock() - started
        return call

    def _judge(self, ready: ReadyClients, calls: list[_Call], late: bool, waited: float) -> None:
        """Tell each client's breaker how it did."""
        times = [call.seconds for call in calls if call.outputs]
        # When most are late, or had little time, the load is to blame and not the client.
        excused = 2 * len(times) < len(calls) or 2 * waited > self._policy.deadline
        usual = statistics.median_low(times) if times else self._policy.deadline
        spare = len(calls) - self._policy.quorum
        for client, call in zip(ready.clients, calls, strict=True):
            name = client.status.name
            if call.outputs:
                self._observer.answered(name, call.seconds)
            if spare and call.seconds > _LEAST_LAG:
                spare -= self._mark_if_slow(call, usual)
            if call.failure:
                self._observer.failed(name, call.failure)
            if call.failure == "deadline" and excused:
                client.breaker.excused()
            # Keeping to a query cap is no fault, or large queries could set a client aside.
            elif call.failure not in ("", "refused") and not client.breaker.is_open:
                client.breaker.failed()
                if client.breaker.is_open:
                    self._set_aside(client, call)
            elif call.outputs:
                client.breaker.succeeded()

    def _mark_if_slow(self, call: _Call, usual: float) -> bool:
        """A large model may take its time. A full link or a late refusal only makes users wait."""
        deadline = self._policy.deadline
        busy = 0.4 * deadline if call.busy_seconds is None else call.busy_seconds
        slow = call.seconds - busy > 2 * usual + max(_LEAST_LAG, _LAG_SHARE * deadline)
        if slow and call.failure in ("", "refused"):
            call.failure = "slow"
        return slow

    def _set_aside(self, client: ClientProxy, call: _Call) -> None:
        client.trouble = f"it keeps failing ({call.failure})"
        log.warning(
            "%r at %s keeps failing (%s); set aside for %g s",
            client.status.name,
            client.address,
            call.trouble or call.failure,
            client.breaker.pause,
        )
        self._membership.refresh(client)

    def _of_run(self, run: range, calls: list[_Call], late: bool) -> Replies:
        given = [
            each.runs[run]
            if each.runs
            else each.outputs and rows_of(each.outputs, slice(run.start, run.stop))
            for each in calls
        ]
        answers = [each if isinstance(each, dict) else None for each in given]
        refusals = [each for each in given if isinstance(each, CoinferError)]
        return self._counted(run, answers, refusals, late)

    def _counted(
        self, rows: range, answers: list[Tensors | None], refusals: list[CoinferError], late: bool
    ) -> Replies:
        quorum, answered = self._policy.quorum, sum(answer is not None for answer in answers)
        if answered >= quorum:
            return Replies(rows, answers, None)
        count = (
            f"{answered} of {len(answers)} clients gave a valid answer, and the quorum is {quorum}"
        )
        error = self._capped(count, quorum - answered, refusals)
        if late and not error:
            error = DeadlineExceeded(
                f"within {self._policy.deadline:g} s {count}; send fewer images or raise --deadline"
            )
        fix = "see `coinfer clients` and the aggregator's log"
        return Replies(rows, answers, error or Unavailable(f"{count}; {fix}"))

    def _capped(
        self, count: str, missing: int, refusals: Sequence[CoinferError]
    ) -> CoinferError | None:
        """The error for a quorum that query caps stand in the way of, with the true wait."""
        now = self.clock()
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


def _tracked(client: ClientProxy, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
    """A call that is cancelled if the client goes."""
    call = asyncio.create_task(work)
    client.calls.add(call)
    call.add_done_callback(client.calls.discard)
    return call


async def _outputs(client: ClientProxy, asking: Coroutine[Any, Any, links.Reply]) -> Tensors:
    call = _tracked(client, asking)
    try:
        await asyncio.wait([call])
    finally:
        call.cancel()
    if call.cancelled():
        raise Unavailable(f"{client.status.name!r} has left; see the aggregator's log")
    return call.result().outputs


async def _run_by_run(
    link: links.Link, model: ModelSpec, inputs: Tensors, origins: Origins, refusal: CoinferError
) -> dict[range, Tensors | CoinferError]:
    """Ask about the merged requests one by one, the smallest first, as far as the cap reaches."""
    if len(runs := origins.rows()) == 1:
        return {runs[0]: refusal}

    async def one(run: range) -> Tensors | CoinferError:
        some = rows_of(inputs, slice(run.start, run.stop))
        try:
            return (
                await links.ask(link, model, some, origins.of_images(run.start, run.stop))
            ).outputs
        except (Overloaded, TooLarge) as error:
            return error

    smallest, *others = sorted(runs, key=len)
    if isinstance(first := await one(smallest), CoinferError):
        return dict.fromkeys(runs, first)
    return {
        smallest: first,
        **dict(zip(others, await asyncio.gather(*map(one, others)), strict=True)),
    }
