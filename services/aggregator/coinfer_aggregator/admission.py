"""One client's `Join` stream, from its first message to its end."""

import asyncio
import re
import time
from collections.abc import Callable
from urllib.parse import unquote

from coinfer.errors import CoinferError, Forbidden, InvalidInput
from coinfer.transport.addresses import join_address, split_address
from coinfer.transport.channels import SILENCE_SECONDS, until_silent
from coinfer.transport.status import Context
from coinfer.transport.tls.identity import Identity
from coinfer.v1.aggregator_pb2 import JoinRequest, JoinResponse
from coinfer.v1.common_pb2 import STATE_LEAVING
from coinfer_aggregator.links import GrpcLink, StreamLink
from coinfer_aggregator.members import Member, Membership
from coinfer_aggregator.settings import AggregatorSettings

Caller = Callable[[Context], Identity | None]
"""Who is at the other end of a stream, if TLS says. Raises once its certificate is withdrawn."""

_LEAST_REST, _LONGEST_REST = 0.02, SILENCE_SECONDS / 2
_REST_FOR_WORK = 20
"""A stream rests this many times as long as its last message took, so none can fill the loop."""


def callback_address(hello: JoinRequest, peer: str, allow_advertised: bool) -> str:
    """Where to call a joiner. `peer` is gRPC's name for it, such as `ipv4:10.0.0.7:40312`."""
    host, _ = split_address(unquote(peer).partition(":")[2])
    if not 0 < hello.port < 65536:
        raise InvalidInput("a client must give the port of its Predict")
    if hello.host and hello.host != host:
        if not allow_advertised:
            raise InvalidInput(
                "this aggregator calls a client only at the host that it joins from; drop "
                "--advertise, or ask the operator for --allow-advertised-hosts"
            )
        if not re.fullmatch(r"[A-Za-z0-9.-]{1,253}|[0-9A-Fa-f:]{2,45}", hello.host):
            raise InvalidInput("--advertise must be a host name or an IP address")
        # Without a scheme, gRPC would read a host named `unix` as a socket file.
        return f"dns:///{join_address(hello.host, hello.port)}"
    return join_address(host, hello.port)


async def _exchange(context: Context) -> JoinRequest | None:
    async with until_silent():
        await context.write(JoinResponse())
        request = await context.read()
    return request if isinstance(request, JoinRequest) else None


async def hold_member(
    context: Context,
    membership: Membership,
    settings: AggregatorSettings,
    caller: Caller,
    closed: asyncio.Event,
) -> None:
    identity = caller(context)
    try:
        hello = await _exchange(context)
    except TimeoutError:
        return
    if hello is None:
        return
    name = hello.client.name
    if identity and not identity.is_service and name != identity.name:
        raise Forbidden(f"this certificate is for {identity.name!r}; drop --name")
    if not re.fullmatch(r"[!-~]{1,200}", hello.predict_token):
        raise InvalidInput("a client must give a predict token of printable ASCII")
    address = callback_address(hello, context.peer(), settings.allow_advertised_hosts)
    link = StreamLink if hello.streams else GrpcLink
    member = Member(link(address, hello.predict_token, name, settings.tls))
    why = "its stream closed"
    try:
        membership.admit(member, hello.client)
        del hello  # It may be large, and the stream lasts for days.
        while not closed.is_set() and (request := await _exchange(context)) is not None:
            if not membership.holds(member):
                break
            caller(context)
            member.heard_at = time.monotonic()
            started = time.thread_time()
            if request.HasField("client"):
                membership.update(member, request.client)
                if member.info.state == STATE_LEAVING:
                    member.link.release()
            work = time.thread_time() - started
            await asyncio.sleep(min(_LEAST_REST + _REST_FOR_WORK * work, _LONGEST_REST))
    except TimeoutError:
        why = "it missed its heartbeats"
    except CoinferError as error:
        why = str(error)
        raise
    finally:
        membership.remove(member, "it left" if member.info.state == STATE_LEAVING else why)
        await member.link.close()
