"""A server's certificate for ordinary TLS, followed as it is renewed."""

import ssl
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from coinfer.core.reloading import Reloading
from coinfer.errors import InvalidInput
from coinfer.transport.tls.identity import Identity, identity_of


@dataclass(frozen=True, repr=False)
class KeyPair:
    certificate: bytes
    key: bytes
    identity: Identity
    context: ssl.SSLContext


def follow_key_pair(certificate: Path, key: Path | None, flags: str) -> Reloading[KeyPair]:
    files = certificate, key or certificate
    return Reloading(files, partial(_read, *files, flags))


def _read(certificate: Path, key: Path, flags: str) -> KeyPair:
    """Checked here, because gRPC would say only that it cannot bind the port."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
        chain = certificate.read_bytes()
        return KeyPair(chain, key.read_bytes(), identity_of(chain), context)
    except (OSError, ValueError) as error:
        raise InvalidInput(
            f"cannot serve TLS with {certificate}; "
            f"give {flags} a PEM certificate and its unencrypted key"
        ) from error
