"""What each role's certificate may call, and naming a caller in the log."""

import logging
import time
from functools import lru_cache
from urllib.parse import unquote

from coinfer.transport.addresses import split_address
from coinfer.transport.channels import Metadata
from coinfer.transport.failures import Context
from coinfer.transport.protocol import header
from coinfer.transport.tls.identity import Identity

log = logging.getLogger(__name__)

_CALLS: dict[str, dict[str, tuple[str, ...]]] = {
    "gateway": {
        "coinfer.v1.Aggregator": ("Query", "Watch", "Snapshot"),
        "coinfer.v1.Auditor": ("StartAudit", "GetAudit", "ListAudits", "RenderReport"),
    },
    "auditor": {"coinfer.v1.Aggregator": ("Query", "Watch", "Relay")},
}
_USER, _REQUEST_ID = "coinfer-user-bin", "coinfer-request-id"
_REPEAT_SECONDS = 60


def may_call(caller: Identity, service: str, method: str) -> bool:
    return caller.is_service or method in _CALLS.get(caller.role, {}).get(service, ())


def host_of(peer: str) -> str:
    """`peer` is gRPC's name for it, such as `ipv4:10.0.0.7:40312`."""
    return split_address(unquote(peer).partition(":")[2])[0]


def on_behalf_of(user: str, request_id: str) -> Metadata:
    """For a gateway's call that changes something."""
    return (_USER, user.encode()), (_REQUEST_ID, request_id)


def describe_caller(context: Context, identity: Identity | None) -> str:
    service = f"{repr(identity.name) if identity else 'a caller'} at {host_of(context.peer())}"
    if not (user := header(context, _USER)):
        return service
    return f"{user!r} (request {header(context, _REQUEST_ID)!r}, through {service})"


def log_refusal(context: Context, what: str, error: Exception) -> None:
    """The same refusal once a minute, as a client that is refused keeps trying."""
    line = f"refused {what} from {host_of(context.peer())}: {error}"
    _warn_once(line, time.monotonic() // _REPEAT_SECONDS)


@lru_cache(maxsize=1024)
def _warn_once(line: str, period: float) -> None:
    log.warning("%s", line)
