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
from cryptography.x509.oid import ExtendedKeyUsageOID

from coinfer.core.storage import locked, publish_folder, write_file
from coinfer.errors import BadFormat, InvalidInput, NotFound
from coinfer.transport.tls import identity
from coinfer.transport.tls.identity import AUTHORITY, CERTIFICATE, KEY, REVOKED

_OWN = "authority"
_OWN_KEY = "ca.key"
_LIFE = timedelta(days=3650)
_CLOCK_SKEW = timedelta(hours=1)
_PEM = serialization.Encoding.PEM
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
    key = ec.generate_private_key(ec.SECP256R1())
    name = _subject(f"coinfer authority {os.urandom(4).hex()}")
    certificate = (
        _draft(name, key, _LIFE, signs_others=True).issuer_name(name).sign(key, hashes.SHA256())
    )
    with publish_folder(folder / _OWN) as staged:
        _write_key(staged / _OWN_KEY, key)
        (staged / AUTHORITY).write_bytes(certificate.public_bytes(_PEM))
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

    def issue(self, name: str, days: int, service: bool = False, hosts: Sequence[str] = ()) -> Path:
        """A folder for `--tls`. `hosts` are the names under which users reach a gateway."""
        check_holder(name)
        target = self._folder / name
        if target.exists():
            raise InvalidInput(f"{target} exists; move it away first, or choose another name")
        if hosts and not service:
            raise InvalidInput("a client's certificate names no host; add --service")
        roles = [identity.SERVICE_HOST, identity.ANY_CLIENT_HOST, *_LOOPBACK, *hosts]
        entries = [host_entry(h) for h in (roles if service else [identity.client_host(name)])]
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _draft(_subject(name), key, timedelta(days=days), signs_others=False)
            .issuer_name(self._certificate.subject)
            .add_extension(x509.SubjectAlternativeName(entries), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(signer, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        pem = certificate.public_bytes(_PEM)
        with locked(self._own / "lock"), publish_folder(target) as staged:
            # The folder is handed to its holder, and this copy is what a revocation goes by.
            write_file(self._own / "issued" / f"{certificate.serial_number:x}.crt", pem)
            _write_key(staged / KEY, key)
            (staged / CERTIFICATE).write_bytes(pem)
            (staged / AUTHORITY).write_bytes(self._pem)
            (staged / REVOKED).write_bytes((self._own / REVOKED).read_bytes())
        return target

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


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta, signs_others: bool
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
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(signs_others, 0 if signs_others else None), True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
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
    return builder.sign(key, hashes.SHA256()).public_bytes(_PEM)


def _write_key(path: Path, key: ec.EllipticCurvePrivateKey) -> None:
    path.touch(mode=0o600)
    plain = serialization.NoEncryption()
    path.write_bytes(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, plain))
