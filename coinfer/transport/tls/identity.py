"""A certificate folder, as `--tls` names it, and who a certificate stands for.

Services are found by IP address and clients are called wherever they join from, so a caller checks
a peer's role and not its host. Each role is a DNS name in the certificate that never resolves.
"""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from pathlib import Path

from coinfer.errors import InvalidInput

AUTHORITY, CERTIFICATE, KEY, REVOKED = "ca.crt", "tls.crt", "tls.key", "revoked.crl"

SERVICE_HOST = "services.coinfer.internal"
ANY_CLIENT_HOST = "*.clients.coinfer.internal"
"""In a service's certificate, so that the operator's own clients need none of their own."""


def client_host(name: str) -> str:
    return ANY_CLIENT_HOST.replace("*", hashlib.sha256(name.encode()).hexdigest()[:32])


@dataclass(frozen=True)
class Identity:
    name: str
    is_service: bool
    serial: int
    expires: datetime


@lru_cache(maxsize=4096)
def identity_of(certificate: bytes) -> Identity:
    from cryptography import x509

    parsed = x509.load_pem_x509_certificate(certificate)
    names = parsed.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    hosts = [
        host
        for extension in parsed.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for host in extension.value.get_values_for_type(x509.DNSName)
    ]
    name = str(names[0].value) if names else ""
    return Identity(name, SERVICE_HOST in hosts, parsed.serial_number, parsed.not_valid_after_utc)


@dataclass(frozen=True, repr=False)
class Bundle:
    """The PEM files of one folder."""

    authority: bytes
    certificate: bytes
    key: bytes

    @property
    def identity(self) -> Identity:
        return identity_of(self.certificate)


@cache
def read_bundle(folder: Path) -> Bundle:
    """Checked here, because a handshake that fails tells neither side why."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    fix = "give --tls a folder that `coinfer certs` made"
    try:
        bundle = Bundle(*((folder / name).read_bytes() for name in (AUTHORITY, CERTIFICATE, KEY)))
        x509.load_pem_x509_certificate(bundle.authority)
        certified = x509.load_pem_x509_certificate(bundle.certificate).public_key()
        held = load_pem_private_key(bundle.key, None).public_key()
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename} ({error.strerror}); {fix}") from error
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"a file in {folder} is not plain PEM; {fix}") from error
    if certified != held:
        raise InvalidInput(f"{folder / KEY} is not the key of {CERTIFICATE}; {fix}")
    if bundle.identity.expires < datetime.now(UTC):
        raise InvalidInput(
            f"{folder / CERTIFICATE} expired on {bundle.identity.expires:%Y-%m-%d}; "
            "get a new one from `coinfer certs issue`"
        )
    return bundle


def require_service(folder: Path | None) -> None:
    if folder and not read_bundle(folder).identity.is_service:
        raise InvalidInput(
            f"{folder} holds a client's certificate; give --tls one from "
            "`coinfer certs issue --service`"
        )
