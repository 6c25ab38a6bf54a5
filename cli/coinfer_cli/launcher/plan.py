"""From the options of `coinfer up` to the settings of each service."""

import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import Field, SecretStr

from coinfer.core.settings import Settings
from coinfer.datasets.catalog import open_source
from coinfer.tasks.answering import QueryPolicy
from coinfer.tasks.definitions import TaskMeaning
from coinfer.transport.access import ApiKey, JoinToken, Listener, ServiceToken
from coinfer.transport.addresses import free_port, is_loopback, join_address
from coinfer.transport.tls.identity import AUTHORITY, require_role
from coinfer_aggregator.settings import AggregatorSettings
from coinfer_auditor.settings import AuditorSettings
from coinfer_client.settings import ClientSettings, Resources
from coinfer_gateway.settings import Accounting, GatewaySettings, Limits, Permissions

_LOOPBACK = "127.0.0.1"
_Group = TypeVar("_Group", bound=Settings)


class UpSettings(
    TaskMeaning,
    Accounting,
    Limits,
    QueryPolicy,
    ApiKey,
    ServiceToken,
    JoinToken,
    Listener,
    Resources,
):
    data: str = "digits"
    """`digits`, `cifar10`, a folder of class folders or Parquet files, or a sheet of labels."""
    host: str = _LOOPBACK
    """The address of the gateway. The other services stay on loopback."""
    port: int = Field(8000, ge=0, le=65535)
    """The port of the gateway; 0 takes a free one."""
    allow_votes: bool | None = None
    """Let users see each client's own answer. By default only on loopback."""
    allow_audits: bool | None = None
    """Let users start audits and read their reports. By default only on loopback."""
    allow_rules: bool | None = None
    """Let users install rules and calibrations. By default only on loopback."""


@dataclass(frozen=True)
class Plan:
    aggregator: AggregatorSettings
    auditor: AuditorSettings
    gateway: GatewaySettings
    client: ClientSettings

    @property
    def url(self) -> str:
        host = {"0.0.0.0": _LOOPBACK, "::": "::1"}.get(self.gateway.host, self.gateway.host)
        return f"{'https' if self.ca else 'http'}://{join_address(host, self.gateway.port)}"

    @property
    def ca(self) -> Path | None:
        """What a caller of the gateway must trust."""
        return self.gateway.tls / AUTHORITY if self.gateway.tls else None

    @property
    def metrics_url(self) -> str:
        return f"http://{_LOOPBACK}:{self.aggregator.metrics_port}/metrics"


def make_plan(up: UpSettings) -> Plan:
    if up.keys and not up.api_key:
        # The launcher's own, for watching the clients start.
        up = up.model_copy(update={"api_key": SecretStr(secrets.token_urlsafe(32))})
    up.refuse_unguarded(api_key=up.api_key)
    require_role(up.tls, "service")
    source, state = open_source(up.data, up.state), up.state.resolve()
    state.mkdir(parents=True, exist_ok=True)
    shared = vars(up) | {"data": source.spec, "state": state}
    shared["encoder_cache"] = state / "encoders"
    shared["samples"] = state / "samples" / source.fingerprint()[:12]
    if up.api_key and not up.tls:
        # Otherwise anyone on this machine could get round the key by calling a service directly.
        for name in ("join_token", "service_token"):
            shared[name] = shared[name] or SecretStr(secrets.token_urlsafe(32))
    shared |= {
        name: is_loopback(up.host) for name in Permissions.model_fields if shared[name] is None
    }

    def of(group: type[_Group], **own: object) -> _Group:
        fields = shared | {"host": _LOOPBACK, "port": 0} | own
        return group(**{name: fields[name] for name in group.model_fields if name in fields})

    gateway_port = free_port(up.host, up.port)
    aggregator = of(AggregatorSettings, port=free_port(), metrics_port=free_port())
    shared["aggregator"] = join_address(_LOOPBACK, aggregator.port)
    auditor = of(AuditorSettings, port=free_port(), data=None)
    shared["auditor"] = join_address(_LOOPBACK, auditor.port)
    gateway = of(GatewaySettings, host=up.host, port=gateway_port)
    # The auditor has the state folder, and need not take a client's word.
    return Plan(aggregator, auditor, gateway, of(ClientSettings, allow_audits=False))
