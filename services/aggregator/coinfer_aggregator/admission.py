"""One client's `Join` stream, from its first message to its end."""

import asyncio
import re
from urllib.parse import unquote

from coinfer.addresses import join_address, split_address
from coinfer.errors import InvalidInput
from coinfer.rpc.channels import SILENCE_SECONDS
from coinfer.rpc.status import Context
from coinfer.v1.aggregator_pb2 import JoinRequest, JoinResponse
from coinfer.v1.common_pb2 import STATE_LEAVING
from coinfer_aggregator.links import GrpcLink
from coinfer_aggregator.members import Member, Membership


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
    async with asyncio.timeout(SILENCE_SECONDS):
        await context.write(JoinResponse())
        request = await context.read()
    return request if isinstance(request, JoinRequest) else None


async def hold_member(
    context: Context, membership: Membership, allow_advertised: bool, closed: asyncio.Event
) -> None:
    try:
        hello = await _exchange(context)
    except TimeoutError:
        return
    if hello is None:
        return
    if not re.fullmatch(r"[!-~]{1,200}", hello.predict_token):
        raise InvalidInput("a client must give a predict token of printable ASCII")
    address = callback_address(hello, context.peer(), allow_advertised)
    member = Member(GrpcLink(address, hello.predict_token))
    why = "its stream closed"
    try:
        membership.admit(member, hello.client)
        while not closed.is_set() and (request := await _exchange(context)) is not None:
            if not membership.holds(member):
                break
            if request.HasField("client"):
                membership.update(member, request.client)
    except TimeoutError:
        why = "it missed its heartbeats"
    finally:
        membership.remove(member, "it left" if member.info.state == STATE_LEAVING else why)
        await member.link.close()
