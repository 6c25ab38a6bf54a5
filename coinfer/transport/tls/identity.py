"""A certificate folder, as `--tls` names it, and who a certificate stands for.

Services are found by IP address, so a caller checks a peer's role and not its host.
Each role is a DNS name in the certificate that never resolves.
"""

import asyncio
import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

from coinfer.core.reloading import LOOK_SECONDS, Reloading
from coinfer.errors import InvalidInput

AUTHORITY, CERTIFICATE, KEY, REVOKED = "ca.crt", "tls.crt", "tls.key", "revoked.crl"

SERVICE_HOST = "services.coinfer.internal"
ANY_CLIENT_HOST = "*.clients.coinfer.internal"
"""In a service's certificate, so that the operator's own clients need none of their own."""
AUDITOR_HOST = ANY_CLIENT_HOST.replace("*", "auditor")
"""Under that wildcard, so that a service's certificate also passes for the auditor's."""

Role = Literal["client", "gateway", "auditor", "service"]
ROLE_HOSTS: dict[Role, str] = {
    "service": SERVICE_HOST,
    "gateway": "gateway.coinfer.internal",
    "auditor": AUDITOR_HOST,
}


def client_host(name: str) -> str:
    return ANY_CLIENT_HOST.replace("*", hashlib.sha256(name.encode()).hexdigest()[:32])


@dataclass(frozen=True)
class Identity:
    name: str
    role: Role
    serial: int
    expires: datetime

    @property
    def is_service(self) -> bool:
        """It may do what any other role may."""
        return self.role == "service"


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
    roles: list[Role] = [role for role, host in ROLE_HOSTS.items() if host in hosts]
    role = roles[0] if roles else "client"
    return Identity(name, role, parsed.serial_number, parsed.not_valid_after_utc)


@dataclass(frozen=True, repr=False)
class Bundle:
    """The PEM files of one folder."""

    authority: bytes
    certificate: bytes
    key: bytes

    @property
    def identity(self) -> Identity:
        return identity_of(self.certificate)


def read_bundle(folder: Path) -> Bundle:
    """The same object until the certificate is renewed."""
    return _follow(folder).get()


async def until_renewed(folder: Path | None) -> None:
    if not folder:
        await asyncio.Event().wait()
        return
    bundle = read_bundle(folder)
    while read_bundle(folder) == bundle:
        await asyncio.sleep(LOOK_SECONDS)


@cache
def _follow(folder: Path) -> Reloading[Bundle]:
    first = _read(folder)

    def read_again() -> Bundle:
        if (bundle := _read(folder)) != first:
            _check_renewal(folder, first.identity, bundle)
        return bundle

    return Reloading([folder / name for name in (CERTIFICATE, KEY, AUTHORITY)], read_again)


def _check_renewal(folder: Path, before: Identity, bundle: Bundle) -> None:
    """The wrong file must not put a running service out of the network."""
    from cryptography import x509

    issuers = [ca.subject for ca in x509.load_pem_x509_certificates(bundle.authority)]
    is_trusted = x509.load_pem_x509_certificate(bundle.certificate).issuer in issuers
    if not is_trusted or (bundle.identity.name, bundle.identity.role) != (before.name, before.role):
        raise InvalidInput(
            f"{folder / CERTIFICATE} has another name, role or authority; restart to use it"
        )


def _read(folder: Path) -> Bundle:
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
            "get a new one from `coinfer certs renew`"
        )
    return bundle


def require_role(folder: Path | None, role: Role) -> None:
    if folder and (held := read_bundle(folder).identity.role) not in (role, "service"):
        raise InvalidInput(
            f"{folder} holds a certificate of the role {held}; give --tls one from "
            f"`coinfer certs issue NAME --role {role}`"
        )
