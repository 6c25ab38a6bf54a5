"""The options of an aggregator."""

from pathlib import Path
from typing import Self

from pydantic import Field, SecretStr, model_validator

from coinfer.accounts.query_log import QueryLogSettings
from coinfer.core.heartbeats import SILENCE_SECONDS
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.errors import InvalidInput
from coinfer.tasks.answering import TaskPolicy
from coinfer.tasks.definitions import TaskOptions
from coinfer.transport.access import GrpcListener, JoinToken, ServiceToken


class AggregatorSettings(
    GrpcListener, JoinToken, ServiceToken, TaskPolicy, TaskOptions, QueryLogSettings
):
    port: int = Field(50051, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""
    state: Path = DEFAULT_STATE
    """The folder that keeps fitted rules and calibrations. Aggregators may share it."""
    tasks: Path | None = None
    """A folder with a NAME.toml for each task, which may change. Without it there is one task."""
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
    max_query_megabytes: float = Field(450, gt=0)
    """Memory for the queries in flight. Others wait, and one that needs more is refused."""

    @property
    def patience(self) -> float:
        """For how long a stalled link is held: any query that it delays has ended by then."""
        return self.deadline + SILENCE_SECONDS

    @model_validator(mode="after")
    def _tasks_are_given_once(self) -> Self:
        for name, field in TaskOptions.model_fields.items() if self.tasks else ():
            if getattr(self, name) != field.default:
                raise InvalidInput(
                    f"with --tasks, `{name}` belongs in a task's file; drop --{name}"
                )
        return self

    @model_validator(mode="after")
    def _access_is_sound(self) -> Self:
        if self.service_token and self.service_token in (self.join_token, self.previous_join_token):
            raise InvalidInput("every client learns --join-token; choose another --service-token")
        if not self.join_token and (self.previous_join_token or self.join_port is not None):
            raise InvalidInput("--join-port and --previous-join-token need a --join-token; set one")
        if (self.join_cert and self.join_port is None) or (self.join_key and not self.join_cert):
            raise InvalidInput("--join-key needs --join-cert, and that needs --join-port; add it")
        return self
