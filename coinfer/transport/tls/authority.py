"""A private authority in a folder. Beside its own `authority/` lies a folder for each holder."""

import ipaddress
import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID

from coinfer.core.storage import locked, publish_folder, write_file
from coinfer.errors import BadFormat, InvalidInput, NotFound
from coinfer.transport.tls import identity
from coinfer.transport.tls.identity import AUTHORITY, CERTIFICATE, KEY, REVOKED, Role
from coinfer.transport.tls.requests import PEM, PublicKey, new_key, subject, write_key

_OWN = "authority"
_OWN_KEY = "ca.key"
_LIFE = timedelta(days=3650)
_CLOCK_SKEW = timedelta(hours=1)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def check_holder(name: str) -> None:
    """The name is also a folder's, and X.509 gives it 64 bytes."""
    if not re.fullmatch(r"\w[\w.@-]*", name) or len(name.encode()) > 64 or name == _OWN:
        raise InvalidInput(
            f"{name[:70]!r} cannot name a certificate; use up to 64 letters, digits and . @ - _, "
            f"and not {_OWN!r}"
        )


def host_entry(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"(\*\.)?[A-Za-z0-9_.-]{1,253}", host):
            raise InvalidInput(
                f"--gateway-host {host[:70]!r} must be an IP address or an ASCII name, with no port"
            ) from None
        return x509.DNSName(host)


def create_authority(folder: Path) -> "Authority":
    if (folder / _OWN).exists():
        raise InvalidInput(f"{folder} has an authority; add to it with `coinfer certs issue`")
    key = new_key()
    name = subject(f"coinfer authority {os.urandom(4).hex()}")
    certificate = (
        _draft(name, key.public_key(), _LIFE, signs_others=True)
        .issuer_name(name)
        .sign(key, hashes.SHA256())
    )
    with publish_folder(folder / _OWN) as staged:
        write_key(staged / _OWN_KEY, key)
        (staged / AUTHORITY).write_bytes(certificate.public_bytes(PEM))
        (staged / REVOKED).write_bytes(_revocation_list(certificate, key, []))
    return Authority(folder)


class Authority:
    def __init__(self, folder: Path) -> None:
        self._folder, self._own = folder, folder / _OWN
        if not self._own.is_dir():
            raise NotFound(f"{folder} has no authority; make one with `coinfer certs authority`")
        try:
            self._pem = (self._own / AUTHORITY).read_bytes()
            self._certificate = x509.load_pem_x509_certificate(self._pem)
            key = serialization.load_pem_private_key((self._own / _OWN_KEY).read_bytes(), None)
            if not isinstance(key, ec.EllipticCurvePrivateKey):
                raise ValueError("key")
            self._revoked()
        except (ValueError, TypeError) as error:
            raise BadFormat(f"the authority in {self._own} is damaged; restore it") from error
        self._key = key

    def issue(
        self,
        name: str,
        days: float,
        role: Role = "client",
        hosts: Sequence[str] = (),
        key: PublicKey | None = None,
    ) -> Path:
        """A folder for `--tls`, with a new private key unless a holder's public `key` is given.

        `hosts` are the names under which users reach a gateway.
        """
        check_holder(name)
        target = self._folder / name
        if target.exists():
            raise InvalidInput(
                f"{target} exists; use `coinfer certs renew`, move it away, or choose another name"
            )
        names = x509.SubjectAlternativeName(list(map(host_entry, _hosts(name, role, hosts))))
        with locked(self._own / "lock"), publish_folder(target) as staged:
            if not key:
                write_key(staged / KEY, private := new_key())
                key = private.public_key()
            self._hand_over(staged, self._sign(name, key, names, days))
        return target

    def renew(self, name: str, days: float) -> Path:
        """A later certificate for the same key. Returns its file."""
        with locked(self._own / "lock"):
            if not (earlier := self._newest().get(name)):
                raise NotFound(
                    f"no certificate that holds is named {name[:70]!r}; see `coinfer certs list`"
                )
            names = earlier.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            certificate = self._sign(name, earlier.public_key(), names, days)
            self._hand_over(self._folder / name, certificate)
        return self._folder / name / CERTIFICATE

    def holders(self) -> list[identity.Identity]:
        return [identity.identity_of(each.public_bytes(PEM)) for each in self._newest().values()]

    def _newest(self) -> dict[str, x509.Certificate]:
        """Each name's newest certificate, among those that are not revoked."""
        revoked = {entry.serial_number for entry in self._revoked()}
        files = sorted(self._own.glob("issued/*.crt"), key=lambda file: file.stat().st_mtime_ns)
        issued = [x509.load_pem_x509_certificate(file.read_bytes()) for file in files]
        return {
            identity.identity_of(each.public_bytes(PEM)).name: each
            for each in sorted(issued, key=lambda each: each.not_valid_before_utc)
            if each.serial_number not in revoked
        }

    def _sign(
        self, name: str, key: CertificatePublicKeyTypes, names: x509.ExtensionType, days: float
    ) -> bytes:
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = (
            _draft(subject(name), key, timedelta(days=days), signs_others=False)
            .issuer_name(self._certificate.subject)
            .add_extension(names, critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(signer, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        pem = certificate.public_bytes(PEM)
        # The folder is handed to its holder, and this copy is what a revocation goes by.
        write_file(self._own / "issued" / f"{certificate.serial_number:x}.crt", pem)
        return pem

    def _hand_over(self, folder: Path, certificate: bytes) -> None:
        write_file(folder / AUTHORITY, self._pem)
        write_file(folder / REVOKED, (self._own / REVOKED).read_bytes())
        write_file(folder / CERTIFICATE, certificate)

    def revoke(self, name: str) -> Path:
        """Withdraw every certificate of this name so far. Returns the new list."""
        with locked(self._own / "lock"):
            issued = [identity.identity_of(p.read_bytes()) for p in self._own.glob("issued/*.crt")]
            serials = {holder.serial for holder in issued if holder.name == name}
            if not serials:
                known = ", ".join(sorted({holder.name for holder in issued})[:20])
                raise NotFound(f"no certificate is named {name[:70]!r}; choose one of: {known}")
            entries = self._revoked()
            entries += [
                x509.RevokedCertificateBuilder(serial, datetime.now(UTC)).build()
                for serial in serials - {entry.serial_number for entry in entries}
            ]
            content = _revocation_list(self._certificate, self._key, entries)
            for path in self._folder.glob(f"*/{AUTHORITY}"):
                if path.read_bytes() == self._pem:
                    write_file(path.with_name(REVOKED), content)
        return self._own / REVOKED

    def _revoked(self) -> list[x509.RevokedCertificate]:
        return list(x509.load_pem_x509_crl((self._own / REVOKED).read_bytes()))


def _hosts(name: str, role: Role, given: Sequence[str]) -> list[str]:
    if given and role not in ("gateway", "service"):
        raise InvalidInput(f"the role {role} names no host; add --role gateway")
    if any(host.lower().rstrip(".").endswith("coinfer.internal") for host in given):
        raise InvalidInput("names under coinfer.internal stand for roles; choose another host")
    if role == "client":
        return [identity.client_host(name)]
    clients = [identity.ANY_CLIENT_HOST] if role == "service" else []
    loopback = () if role == "auditor" else _LOOPBACK
    return [identity.ROLE_HOSTS[role], *clients, *loopback, *given]


def _draft(
    name: x509.Name, key: CertificatePublicKeyTypes, life: timedelta, signs_others: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_others,
        crl_sign=signs_others,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(signs_others, 0 if signs_others else None), True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _revocation_list(
    certificate: x509.Certificate,
    key: ec.EllipticCurvePrivateKey,
    entries: list[x509.RevokedCertificate],
) -> bytes:
    now = datetime.now(UTC)
    builder = x509.CertificateRevocationListBuilder(
        certificate.subject, now, now + _LIFE, revoked_certificates=entries
    )
    return builder.sign(key, hashes.SHA256()).public_bytes(PEM)
