"""The options that say where a service listens and who may call it."""

import hmac
from pathlib import Path
from typing import Any

from pydantic import Field, SecretStr, model_validator

from coinfer.core.settings import Settings
from coinfer.errors import InvalidInput
from coinfer.transport.addresses import is_loopback

_SECRETS = {"join_token", "previous_join_token", "service_token", "api_key"}


def bearer(secret: SecretStr) -> str:
    """The value of an `authorization` header."""
    return f"Bearer {secret.get_secret_value()}"


def presents(header: str | bytes | None, secret: SecretStr) -> bool:
    """Whether an `authorization` header holds the secret, compared in constant time."""
    given = header.encode() if isinstance(header, str) else header or b""
    scheme, _, token = given.partition(b" ")
    matches = hmac.compare_digest(token.strip(), secret.get_secret_value().encode())
    return matches and scheme.lower() == b"bearer"


class _Secrets(Settings):
    @model_validator(mode="before")
    @classmethod
    def _read_files(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = dict(values)
        for name in _SECRETS & cls.model_fields.keys():
            flag = "--" + name.replace("_", "-")
            secret = values.get(name)
            if path := values.pop(f"{name}_file", None):
                try:
                    secret = values[name] = Path(path).read_text(encoding="utf-8-sig").strip()
                except (OSError, UnicodeError) as error:
                    raise InvalidInput(f"cannot read {flag}-file {path} as UTF-8 text") from error
            if isinstance(secret, str) and not (secret and all("!" <= c <= "~" for c in secret)):
                raise InvalidInput(f"{flag} must be printable ASCII with no spaces, and not empty")
        return values


class JoinToken(_Secrets):
    join_token: SecretStr | None = None
    """The secret that clients present to an aggregator."""
    join_token_file: Path | None = None
    """Read --join-token from this file."""


class ServiceToken(_Secrets):
    service_token: SecretStr | None = None
    """The secret that the gateway, the aggregator and the auditor share. No client learns it."""
    service_token_file: Path | None = None
    """Read --service-token from this file."""


class ApiKey(_Secrets):
    api_key: SecretStr | None = None
    """The secret that users present to the gateway, as `Authorization: Bearer`."""
    api_key_file: Path | None = None
    """Read --api-key from this file."""


class Listener(Settings):
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(0, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""
    insecure: bool = False
    """Listen beyond loopback even without credentials."""
    tls: Path | None = None
    """A certificate folder from `coinfer certs`. It puts every link under mutual TLS."""

    def refuse_unguarded(self, **secrets: SecretStr | None) -> None:
        """Stop a service that would be open to the world by accident."""
        missing = ["--" + name.replace("_", "-") for name, value in secrets.items() if not value]
        if missing and not self.insecure and not is_loopback(self.host):
            raise InvalidInput(
                f"listening on {self.host} would let anyone in; set {' and '.join(missing)}, "
                "or pass --insecure if that is meant"
            )


class GrpcListener(Listener):
    metrics_port: int = Field(0, ge=0, le=65535)
    """The port of the Prometheus metrics; 0 takes a free one."""

    def refuse_unguarded(self, **secrets: SecretStr | None) -> None:
        """Under TLS every caller needs a certificate, which does the work of the tokens."""
        if not self.tls:
            super().refuse_unguarded(**secrets)
