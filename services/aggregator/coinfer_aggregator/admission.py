"""A client's `Join` and `Work` streams, from their first messages to their end."""

import asyncio
import contextlib
import logging
import re
import secrets
import time
from collections.abc import Callable

import grpc

from coinfer.core.heartbeats import SILENCE_SECONDS
from coinfer.core.lifecycle import race
from coinfer.core.spec import ClientStatus
from coinfer.core.tasks import Pin
from coinfer.errors import CoinferError, Forbidden, InvalidInput, Unavailable
from coinfer.federation.members import ClientProxy
from coinfer.federation.membership import Membership
from coinfer.tasks.snapshots import MOST_SNAPSHOTS
from coinfer.tasks.task import Task
from coinfer.transport.callers import host_of, log_refusal
from coinfer.transport.channels import until_silent
from coinfer.transport.failures import Context
from coinfer.transport.messages import pack, unpack
from coinfer.transport.protocol import PROTOCOL, TASK_HEADER, check_caller, header
from coinfer.transport.tls.identity import Identity
from coinfer.v1.aggregator_pb2 import JoinRequest, JoinResponse, Pins
from coinfer_aggregator.metrics import AggregatorMetrics
from coinfer_aggregator.tasks import Tasks
from coinfer_aggregator.work import WorkLink

log = logging.getLogger(__name__)

Caller = Callable[[Context], Identity | None]
"""Who is at the other end of a stream, if TLS says. Raises once its certificate is withdrawn."""

_LEAST_REST, _LONGEST_REST = 0.02, SILENCE_SECONDS / 4
_REST_FOR_WORK = 20
"""A stream rests this many times as long as its last message took, so none can fill the loop."""
_HELLO_SECONDS = 30.0


class Admission:
    def __init__(
        self, tasks: Tasks, metrics: AggregatorMetrics, caller: Caller, greeting: JoinResponse
    ) -> None:
        """`greeting` has what every client is told first, whatever its task."""
        self.is_closed = False
        self._tasks, self._metrics, self._caller, self._greeting = tasks, metrics, caller, greeting
        self._unclaimed: dict[str, WorkLink] = {}
        """Work streams by their ticket, until a Join names it."""

    def close(self) -> None:
        self.is_closed = True
        for task in self._tasks:
            task.close("the aggregator is stopping")

    def _site(self, context: Context) -> Identity | None:
        """The caller of what only a client may call."""
        try:
            check_caller(context, "the aggregator")
            identity = self._caller(context)
            if identity and identity.role not in ("client", "service"):
                raise Forbidden(f"a certificate of the role {identity.role} cannot join")
        except CoinferError as error:
            log_refusal(context, "a client", error)
            raise
        return identity

    async def work(self, context: Context) -> None:
        self._site(context)
        link, ticket = WorkLink(context), secrets.token_urlsafe(32)
        self._unclaimed[ticket] = link

        def expire() -> None:
            if self._unclaimed.pop(ticket, None):
                link.closed.set()

        timer = asyncio.get_running_loop().call_later(_HELLO_SECONDS, expire)
        try:
            await link.run(ticket)
        finally:
            timer.cancel()
            expire()

    async def join(self, context: Context) -> None:
        identity, hello = self._site(context), None
        task = self._tasks.named(header(context, TASK_HEADER))
        greeting = JoinResponse(
            protocol=PROTOCOL,
            task=task.name,
            kind=task.definition.kind,
            normal=task.definition.normal,
            encoder=pack(task.membership.encoder),
        )
        greeting.MergeFrom(self._greeting)
        with contextlib.suppress(TimeoutError):
            async with until_silent(_HELLO_SECONDS):
                await context.write(greeting)
                hello = await context.read()
        if not isinstance(hello, JoinRequest) or self.is_closed or task not in self._tasks:
            return
        name, link = hello.client.name[:100], self._unclaimed.pop(hello.ticket, None)
        try:
            try:
                client = self._admit(context, task, hello, identity, link)
            except CoinferError as error:
                log_refusal(context, repr(name), error)
                raise
            del hello  # It may be large, and the stream lasts for days.
            assert link
            series = self._metrics.of_task(task.name).of_member(client.status.name)
            with self._metrics.certificates.peer(identity), series:
                await self._hold(context, task, client, link)
        finally:
            if link:
                link.closed.set()

    def _admit(
        self,
        context: Context,
        task: Task,
        hello: JoinRequest,
        identity: Identity | None,
        link: WorkLink | None,
    ) -> ClientProxy:
        if identity and not identity.is_service and hello.client.name != identity.name:
            raise Forbidden(f"this certificate is for {identity.name!r}; drop --name")
        if not re.fullmatch(r"[!-~]{1,200}", hello.secret):
            raise InvalidInput("a client must give a secret of printable ASCII")
        if not link:
            raise Unavailable(
                "the client's two connections did not reach one aggregator; "
                "a proxy must give each aggregator a name or a port of its own"
            )
        status, address = unpack(ClientStatus, hello.client), host_of(context.peer())
        elsewhere = sum(len(other.membership) for other in self._tasks if other is not task)
        client = task.membership.admit(status, link, hello.secret, address, elsewhere)
        task.membership.heard(client, hello.paused_seconds)
        return client

    async def _hold(
        self, context: Context, task: Task, client: ClientProxy, link: WorkLink
    ) -> None:
        membership = task.membership
        link.on_message = lambda: setattr(client, "heard_at", membership.clock())
        why, heartbeats = "its stream closed", self._heartbeats(context, task, client)
        try:
            await race(heartbeats, client.gone.wait(), link.closed.wait())
        except CoinferError as error:
            why = str(error)
            raise
        finally:
            # No cycle may keep the client, and with it its contribution, in memory.
            link.on_message = lambda: None
            membership.remove(client, why)
            task.snapshots.follow(client)

    async def _heartbeats(self, context: Context, task: Task, client: ClientProxy) -> None:
        membership, refusal, told, pinned = task.membership, "", set[str](), list[Pin]()
        while True:
            warnings = [*client.class_warnings, client.twin_warning]
            if client.unscreened:
                warnings.append(client.status.reason)
            news = [warning for warning in warnings if warning and warning not in told]
            told = set(warnings)
            response = JoinResponse(model_refusal=refusal, warnings=news)
            if pinned != (pins := task.snapshots.pins(client)):
                response.pins.CopyFrom(Pins(pins=map(pack, pinned := pins)))
            try:
                await context.write(response)
            except grpc.aio.BaseError:
                return
            if not isinstance(request := await context.read(), JoinRequest):
                return
            self._caller(context)
            started = time.thread_time()
            membership.heard(client, request.paused_seconds)
            refusal = _update(membership, client, request) if request.HasField("client") else ""
            if request.HasField("kept"):
                client.kept = frozenset(request.kept.model_ids[:MOST_SNAPSHOTS])
            task.snapshots.follow(client)
            work = time.thread_time() - started
            is_asked = client.calls or any(each.is_asking(client) for each in task.snapshots)
            if client.status.state == "leaving" and not is_asked:
                # The end of the stream tells it that no query needs it any more.
                return
            await asyncio.sleep(min(_LEAST_REST + _REST_FOR_WORK * work, _LONGEST_REST))


def _update(membership: Membership, client: ClientProxy, request: JoinRequest) -> str:
    """Why its new model is refused, if it is. It then stays with the one before, or with none."""
    try:
        membership.update(client, unpack(ClientStatus, request.client))
    except InvalidInput as error:
        if not request.client.HasField("model"):
            raise
        log.warning("refused a model of %r: %s", client.status.name, error)
        return str(error)
    return ""
