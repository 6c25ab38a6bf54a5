"""The options of an aggregator."""

from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from coinfer.aggregation import RULES
from coinfer.core.settings import Settings
from coinfer.core.spec import MAX_CLASSES, MAX_INPUT_SIZE
from coinfer.data.catalog import DEFAULT_STATE
from coinfer.errors import InvalidInput, unknown_name
from coinfer.transport.access import GrpcListener, JoinToken, ServiceToken


class QueryPolicy(Settings):
    rule: str = Field("auto", description=f"For queries that name none: {', '.join(RULES)}.")
    quorum: int = Field(1, ge=1)
    """A query fails with fewer valid answers than this."""
    deadline: float = Field(10, gt=0, le=3600)
    """Seconds after which a query goes on without the clients that have not answered."""
    enough: int | None = Field(None, ge=1)
    """Answer once this many clients have, without waiting for slower ones."""

    @field_validator("rule")
    @classmethod
    def _known_rule(cls, name: str) -> str:
        if name not in RULES:
            raise unknown_name("rule", name, RULES)
        return name


class AggregatorSettings(GrpcListener, JoinToken, ServiceToken, QueryPolicy):
    port: int = Field(50051, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""
    state: Path = DEFAULT_STATE
    """The folder that keeps a fitted rule. Aggregators that share it all load that rule."""
    allow_advertised_hosts: bool = False
    """Call a client at the host that it names, and not only at the one that it joins from."""
    max_classes: int = Field(MAX_CLASSES, ge=1)
    """The most classes that one client may declare. The whole network may have twice as many."""
    max_input_size: int = Field(MAX_INPUT_SIZE, ge=1, le=MAX_INPUT_SIZE)
    """The largest input size that a client may declare. Every image travels at the largest."""
    max_clients: int = Field(1000, ge=1)
    """The most members at one time."""

    @model_validator(mode="after")
    def _tokens_differ(self) -> Self:
        if self.join_token and self.join_token == self.service_token:
            raise InvalidInput("every client learns --join-token; choose another --service-token")
        return self
