"""The options of an aggregator."""

from pathlib import Path
from typing import Self

from pydantic import Field, SecretStr, field_validator, model_validator

from coinfer.accounts.query_log import QueryLogSettings
from coinfer.core.heartbeats import SILENCE_SECONDS
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.errors import InvalidInput, unknown_name
from coinfer.federation.fanout import FanoutPolicy
from coinfer.federation.membership import MembershipLimits
from coinfer.strategies import RULES
from coinfer.transport.access import GrpcListener, JoinToken, ServiceToken


class QueryPolicy(FanoutPolicy):
    rule: str = Field("auto", description=f"For queries that name none: {', '.join(RULES)}.")

    @field_validator("rule")
    @classmethod
    def _known_rule(cls, name: str) -> str:
        if name not in RULES:
            raise unknown_name("rule", name, RULES)
        return name


class AggregatorSettings(
    GrpcListener, JoinToken, ServiceToken, QueryPolicy, MembershipLimits, QueryLogSettings
):
    port: int = Field(50051, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""
    state: Path = DEFAULT_STATE
    """The folder that keeps fitted rules and calibrations. Aggregators may share it."""
    encoder: Path | None = None
    """Offer this folder, from `coinfer encoder`, to gateways, clients and users."""
    classes: Path | None = None
    """A file of the network's classes: one a line, with its aliases after commas."""
    previous_join_token: SecretStr | None = None
    """Also accepted, while clients change over to a new --join-token."""
    previous_join_token_file: Path | None = None
    """Read --previous-join-token from this file."""
    join_port: int | None = Field(None, ge=0, le=65535)
    """A second port, for clients alone, that wants the join token and no certificate."""
    join_cert: Path | None = None
    """A PEM chain that puts --join-port under ordinary TLS. Without it, a proxy must end TLS."""
    join_key: Path | None = None
    """The key of --join-cert, unless that file holds it."""
    allow_callbacks: bool = True
    """Admit clients that do not dial out, and call them at their own port."""
    allow_advertised_hosts: bool = False
    """Call such a client at the host that it names, and not only at the one that it joins from."""
    max_query_megabytes: float = Field(450, gt=0)
    """Memory for the queries in flight. Others wait, and one that needs more is refused."""

    @property
    def patience(self) -> float:
        """For how long a stalled link is held: any query that it delays has ended by then."""
        return self.deadline + SILENCE_SECONDS

    @model_validator(mode="after")
    def _access_is_sound(self) -> Self:
        if self.service_token and self.service_token in (self.join_token, self.previous_join_token):
            raise InvalidInput("every client learns --join-token; choose another --service-token")
        if not self.join_token and (self.previous_join_token or self.join_port is not None):
            raise InvalidInput("--join-port and --previous-join-token need a --join-token; set one")
        if (self.join_cert and self.join_port is None) or (self.join_key and not self.join_cert):
            raise InvalidInput("--join-key needs --join-cert, and that needs --join-port; add it")
        return self
